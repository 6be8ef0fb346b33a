//! Slurm's compressed lists, such as `gpu[01-04,07],login1`.

pub const MAX_NAMES: usize = 100_000;
const MAX_NAME_BYTES: usize = 512;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a list is written like gpu[01-04,07],big1")]
    Syntax,
    #[error("a list may hold {MAX_NAMES} names of up to {MAX_NAME_BYTES} bytes")]
    TooLong,
}

pub fn expand(list: &str) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for item in split_outside(list, '[', ']') {
        names.extend(expand_item(item.trim(), MAX_NAMES - names.len())?);
    }
    Ok(names)
}

/// Splits at the commas that are not between `open` and `close`, leaving out empty items.
pub fn split_outside(list: &str, open: char, close: char) -> impl Iterator<Item = &str> {
    let mut inside = false;
    list.split(move |c| {
        inside = (inside || c == open) && c != close;
        c == ',' && !inside
    })
    .filter(|item| !item.is_empty())
}

fn expand_item(mut item: &str, room: usize) -> Result<Vec<String>, Error> {
    if room > 0 && item.len() <= MAX_NAME_BYTES && !item.contains(['[', ']']) {
        return Ok(vec![item.into()]);
    }
    let mut names = vec![String::new()];
    while !item.is_empty() {
        let (literal, endings);
        (literal, endings, item) = match item.split_once('[') {
            Some((literal, rest)) => {
                let (ranges, rest) = rest.split_once(']').ok_or(Error::Syntax)?;
                (literal, numbers(ranges)?, rest)
            }
            None => (item, vec![String::new()], ""),
        };
        if literal.contains(']') {
            return Err(Error::Syntax);
        }
        if names.len() * endings.len() > room || names[0].len() + literal.len() > MAX_NAME_BYTES {
            return Err(Error::TooLong);
        }
        let complete = |name| endings.iter().map(move |ending| format!("{name}{literal}{ending}"));
        names = names.iter().flat_map(complete).collect();
    }
    Ok(names)
}

/// Expands `01-03,7`, keeping leading zeros.
pub fn numbers(ranges: &str) -> Result<Vec<String>, Error> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len();
        let parse = |digits: &str| digits.parse::<u32>().map_err(|_| Error::Syntax);
        let first = parse(first)?;
        let last = parse(last)?;
        let more = last.checked_sub(first).ok_or(Error::Syntax)? as usize;
        if numbers.len() + more >= MAX_NAMES || width > 20 {
            return Err(Error::TooLong);
        }
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_zeros_and_multiply() {
        assert_eq!(expand("g[08-10,12],x").unwrap(), ["g08", "g09", "g10", "g12", "x"]);
        assert_eq!(
            expand("r[1-2]n[1,3]-ib").unwrap(),
            ["r1n1-ib", "r1n3-ib", "r2n1-ib", "r2n3-ib"]
        );
        assert!(expand("").unwrap().is_empty());
    }

    #[test]
    fn broken_and_enormous_lists_are_refused() {
        for list in ["n[1-", "n[2-1]", "n[a]", "n]", "n[]"] {
            assert_eq!(expand(list), Err(Error::Syntax), "{list}");
        }
        assert_eq!(expand("n[0-4000000000]"), Err(Error::TooLong));
        assert_eq!(expand("a[1-999]b[1-999]"), Err(Error::TooLong));
    }
}
