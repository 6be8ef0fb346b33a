//! A mail, and how it is formatted for sendmail.

use gpuacct_config::Notify;
use gpuacct_units::text;

const WIDTH: usize = 72;

pub struct Mail {
    /// What identifies the mail. The database records it, so that the mail is sent only once.
    pub id: String,
    pub to: Recipient,
    /// The subject, which must not contain text from users.
    pub subject: String,
    pub paragraphs: Vec<String>,
}

pub enum Recipient {
    User(String),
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
        let to = match (&self.to, &config.domain) {
            (Recipient::User(name), Some(domain)) => vec![format!("{name}@{domain}")],
            (Recipient::User(name), None) => vec![name.clone()],
            (Recipient::Admins, _) => config.admins.clone(),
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
        Ok(format!(
            "{from}To: {}\nSubject: {}\nAuto-Submitted: auto-generated\nMIME-Version: 1.0\n\
             Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n\n{}",
            to.join(", "),
            self.subject,
            self.paragraphs.iter().map(wrapped).collect::<Vec<_>>().join("\n"),
        ))
    }
}
