//! A mail, and how it is formatted for sendmail.

use gpuacct_config::Notify;
use gpuacct_units::text;
use mail_builder::MessageBuilder;
use mail_builder::headers::content_type::ContentType;
use mail_builder::headers::raw::Raw;
use mail_builder::mime::MimePart;

use crate::error::Error;

const WIDTH: usize = 72;
const MAX_SUBJECT_COLUMNS: usize = 400;

pub struct Mail {
    /// What identifies the mail. The database records it, so that the mail is sent only once.
    pub id: String,
    pub to: Recipient,
    pub subject: String,
    pub paragraphs: Vec<Paragraph>,
    /// An HTML page to attach, as `statement.html`.
    pub statement: Option<String>,
}

/// Words that are wrapped, and then lines that are not.
pub struct Paragraph {
    pub words: String,
    /// Commands and URLs. Each stays whole on a line of its own, so that it can be copied.
    pub to_copy: Vec<String>,
}

impl Paragraph {
    /// Words that lead up to a command.
    pub fn with_command(words: impl Into<String>, command: impl Into<String>) -> Self {
        Self { words: words.into(), to_copy: vec![command.into()] }
    }

    /// Lines are indented, so that none is a lone dot or can be mistaken for a header or a boundary.
    fn format(&self) -> String {
        let words = text::wrap(&self.words, WIDTH).into_iter().map(|line| format!("  {line}\n"));
        let to_copy = self.to_copy.iter().map(|line| format!("    {}\n", text::printable(line)));
        words.chain(to_copy).collect()
    }
}

impl From<String> for Paragraph {
    fn from(words: String) -> Self {
        Self { words, to_copy: vec![] }
    }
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
    /// Formats the headers and the body. It fails if an address is not plain.
    pub fn format(&self, config: &Notify) -> Result<String, Error> {
        self.format_with("", config)
    }

    /// The same, with `laid_out` after the paragraphs. Its lines are not wrapped.
    pub fn format_with(&self, laid_out: &str, config: &Notify) -> Result<String, Error> {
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
            return Err(Error::Address(text::fit(odd, 60)));
        }
        let mut words = Vec::from_iter(self.paragraphs.iter().map(Paragraph::format)).join("\n");
        if !laid_out.is_empty() {
            words.push('\n');
            words.extend(laid_out.lines().map(|line| format!("  {line}\n")));
        }
        let message = MessageBuilder::new()
            .headers("From", config.from.iter().map(|from| Raw::new(text::printable(from))))
            .header("To", Raw::new(to.join(", ")))
            // A job's name must not pass for an encoded word, which a mail reader would decode.
            .subject(text::fit(&self.subject, MAX_SUBJECT_COLUMNS).replace("=?", "= ?"))
            .header("Auto-Submitted", Raw::new("auto-generated"))
            .body(body(words, self.statement.as_deref()));
        let formatted = message.write_to_string()?;
        // sendmail takes the host's own line endings.
        Ok(formatted.replace("\r\n", "\n"))
    }
}

/// The text is not encoded, so that it reads the same in a preview and in a plain mailbox.
fn body(words: String, statement: Option<&str>) -> MimePart<'_> {
    let words = MimePart::new("text/plain", words).transfer_encoding("8bit");
    let Some(page) = statement else { return words };
    // As bytes, the page goes in Base64, and arrives unchanged.
    let page = MimePart::raw(page.as_bytes())
        .header("Content-Type", Raw::new("text/html; charset=utf-8"))
        .attachment("statement.html");
    let both = ContentType::new("multipart/mixed").attribute("boundary", "gpuacct");
    MimePart::new(both, vec![words, page])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn formatted(subject: &str, paragraph: Paragraph) -> String {
        let mail = Mail {
            id: String::new(),
            to: Recipient::User("al".into()),
            subject: subject.into(),
            paragraphs: vec![paragraph],
            statement: None,
        };
        mail.format(&Notify::default()).unwrap()
    }

    #[test]
    fn a_command_stays_whole_on_its_own_line() {
        let command = format!("scontrol update job=6 comment={}", "x ".repeat(50));
        let mail = formatted("Idle", Paragraph::with_command("word ".repeat(20), &command));
        assert!(mail.ends_with(&format!("word\n    {command}\n")), "{mail}");
    }

    #[test]
    fn users_text_makes_no_header() {
        for odd in ["a\r\nBcc: eve", "=?utf-8?Q?=0ABcc?=", "Månen\n.\n"] {
            let mail = formatted(odd, Paragraph::with_command(odd, odd));
            let (headers, body) = mail.split_once("\n\n").unwrap();
            assert!(headers.is_ascii() && !headers.contains("\nBcc"), "{mail}");
            assert!(!headers.contains(odd) && body.lines().all(|line| line.starts_with("  ")));
        }
    }
}
