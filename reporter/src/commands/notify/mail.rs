//! A mail, and how it is formatted for sendmail.

use base64::prelude::*;
use gpuacct_config::Notify;
use gpuacct_units::text;

const WIDTH: usize = 72;
const MAX_SUBJECT_COLUMNS: usize = 400;

pub struct Mail {
    /// What identifies the mail. The database records it, so that the mail is sent only once.
    pub id: String,
    pub to: Recipient,
    pub subject: String,
    pub paragraphs: Vec<String>,
    /// An HTML page to attach, as `statement.html`.
    pub statement: Option<String>,
}

pub enum Recipient {
    User(String),
    /// Addresses from the mapping, or from `--mail-user`. One without a domain is a user's name.
    Project(Vec<String>),
    Admins,
}

/// Whether an address is safe to use. It must not be able to end a header, name a second mailbox,
/// or be taken by sendmail as a file, a pipe or an option.
pub fn is_plain(address: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-+@".contains(c);
    address.len() <= 254
        && address.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && address.chars().all(is_allowed)
}

impl Mail {
    /// Formats the headers and the body. It fails, with the reason, if an address is not plain.
    pub fn format(&self, config: &Notify) -> Result<String, String> {
        self.format_with("", config)
    }

    /// The same, with `laid_out` after the paragraphs. Its lines are not wrapped.
    pub fn format_with(&self, laid_out: &str, config: &Notify) -> Result<String, String> {
        let of_user = |name: &String| match &config.domain {
            Some(domain) => format!("{name}@{domain}"),
            None => name.clone(),
        };
        let to = match &self.to {
            Recipient::User(name) => vec![of_user(name)],
            Recipient::Project(addresses) => addresses
                .iter()
                .map(|it| if it.contains('@') { it.clone() } else { of_user(it) })
                .collect(),
            Recipient::Admins => config.admins.clone(),
        };
        if let Some(odd) =
            to.iter().find(|address| !is_plain(address) || address.matches('@').count() > 1)
        {
            return Err(format!("`{}` is not a plain mail address", text::fit(odd, 60)));
        }
        let from = config
            .from
            .as_ref()
            .map_or(String::new(), |from| format!("From: {}\n", text::printable(from)));
        // Lines are indented, so that none is a lone dot or can be mistaken for a header.
        let wrapped = |words: &String| {
            text::wrap(words, WIDTH).iter().map(|line| format!("  {line}\n")).collect::<String>()
        };
        let mut content = format!(
            "Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n\n{}",
            self.paragraphs.iter().map(wrapped).collect::<Vec<_>>().join("\n"),
        );
        if !laid_out.is_empty() {
            content.push('\n');
            content.extend(laid_out.lines().map(|line| format!("  {line}\n")));
        }
        if let Some(page) = &self.statement {
            content = with_statement(&content, page);
        }
        Ok(format!(
            "{from}To: {}\nSubject: {}\nAuto-Submitted: auto-generated\nMIME-Version: 1.0\n{content}",
            to.join(", "),
            header_text(&self.subject),
        ))
    }
}

/// A header's value that reads as `words`. Whatever is not plain ASCII is encoded as in RFC 2047.
fn header_text(words: &str) -> String {
    let words = text::fit(words, MAX_SUBJECT_COLUMNS);
    if words.is_ascii() && !words.contains("=?") {
        return words;
    }
    // Eleven characters are at most 44 bytes, which fit in one encoded word.
    let encoded =
        |chunk| format!("=?utf-8?B?{}?=", BASE64_STANDARD.encode(String::from_iter(chunk)));
    Vec::from_iter(Vec::from_iter(words.chars()).chunks(11).map(encoded)).join("\n ")
}

/// Joins a text and a page. No line of either can be the boundary: the text's are indented, and
/// Base64 has no hyphen.
fn with_statement(content: &str, page: &str) -> String {
    let lines = page.as_bytes().chunks(57).map(|bytes| BASE64_STANDARD.encode(bytes) + "\n");
    format!(
        "Content-Type: multipart/mixed; boundary=gpuacct\n\n--gpuacct\n{content}\n--gpuacct\n\
         Content-Type: text/html; charset=utf-8\nContent-Transfer-Encoding: base64\n\
         Content-Disposition: attachment; filename=statement.html\n\n{}--gpuacct--\n",
        String::from_iter(lines)
    )
}
