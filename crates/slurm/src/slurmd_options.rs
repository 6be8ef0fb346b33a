//! slurmd's command line.

use std::path::PathBuf;

/// The options of slurmd's command line that decide which node it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SlurmdOptions {
    /// `-N`
    pub node: Option<String>,
    /// `-f`
    pub conf_file: Option<PathBuf>,
    /// `-Z`: the node is not in slurm.conf.
    pub is_dynamic: bool,
    /// `--conf`: the dynamic node's hardware, as a line of slurm.conf would give it.
    pub hardware: Option<String>,
}

impl SlurmdOptions {
    pub fn parse(words: &[String]) -> Self {
        let mut options = Self::default();
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            if word == "--conf" || word.starts_with("--conf=") {
                options.hardware =
                    word.strip_prefix("--conf=").or_else(|| words.next()).map(Into::into);
            } else if let Some(letters) =
                word.strip_prefix('-').filter(|rest| !rest.starts_with('-'))
            {
                // In `-DZNnode`, the first letter that takes a value has the rest of the word.
                let at = letters.find(['d', 'f', 'F', 'L', 'n', 'N']).unwrap_or(letters.len());
                let (flags, rest) = letters.split_at(at);
                options.is_dynamic |= flags.contains('Z');
                let Some((letter, joined)) = rest.split_at_checked(1) else { continue };
                let value =
                    if joined.is_empty() && letter != "F" { words.next() } else { Some(joined) };
                match letter {
                    "N" => options.node = value.map(Into::into),
                    "f" => options.conf_file = value.map(Into::into),
                    _ => {}
                }
            }
        }
        options
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(words: &[&str]) -> SlurmdOptions {
        SlurmdOptions::parse(&words.iter().map(|&word| word.into()).collect::<Vec<_>>())
    }

    #[test]
    fn every_spelling_of_a_dynamic_node_reads() {
        let expected = SlurmdOptions {
            node: Some("d1".into()),
            is_dynamic: true,
            hardware: Some("Gres=gpu:4".into()),
            conf_file: None,
        };
        for words in [
            &["-Z", "-N", "d1", "--conf", "Gres=gpu:4"][..],
            &["--systemd", "-DvZNd1", "--conf=Gres=gpu:4", "--conf-server", "ctl"],
            &["-L", "-f", "-F", "-N", "d1", "--conf", "Gres=gpu:4", "-Z"],
        ] {
            assert_eq!(parse(words), expected, "{words:?}");
        }
    }

    #[test]
    fn a_letter_in_a_value_is_no_option() {
        let options = parse(&["-f/etc/Z.conf", "-FZone"]);
        assert_eq!(
            options,
            SlurmdOptions { conf_file: Some("/etc/Z.conf".into()), ..SlurmdOptions::default() }
        );
    }
}
