//! Quotes that do not keep the rules of CSV, rewritten so that they do.

use memchr::{memchr, memchr2, memrchr};

use super::block::BLOCK;
use super::spelling::is_comment;

#[derive(Default)]
pub struct Quotes {
    /// A quote inside quotes has a backslash before it, as Spark and MySQL write one.
    has_escapes: bool,
}

impl Quotes {
    /// Where the quotes close that open at `open`. Escaped quotes inside them become doubled ones.
    fn close(&mut self, bytes: &mut [u8], open: usize, separator: u8) -> Option<usize> {
        let mut at = open + 1;
        loop {
            at += memchr(b'"', &bytes[at..])?;
            let backslashes = bytes[..at].iter().rev().take_while(|&&byte| byte == b'\\').count();
            let next = bytes.get(at + 1).copied();
            // In CSV itself, only these can follow a quote inside quotes.
            let is_plain = next.is_none_or(|next| [separator, b'"', b'\r', b'\n'].contains(&next));
            self.has_escapes |= backslashes % 2 == 1 && !is_plain;
            match next {
                _ if self.has_escapes && backslashes % 2 == 1 => bytes[at - 1] = b'"',
                Some(b'"') => at += 1,
                _ => return Some(at),
            }
            at += 1;
        }
    }

    /// Mends `bytes`, which start with a row and are all that is left if the file has `ended`.
    ///
    /// A stray quote opens a cell and is not closed at a cell's end on the same line. Between tabs it is text, since
    /// TSV has no quoting of its own. Elsewhere it is an error, which gives its position.
    pub fn mend(&mut self, bytes: &mut Vec<u8>, separator: u8, ended: bool) -> Result<(), usize> {
        let (mut at, mut line_start, mut strays) = (0, 0, Vec::new());
        while let Some(open) = memchr(b'"', &bytes[at..]).map(|found| at + found) {
            line_start = memrchr(b'\n', &bytes[at..open]).map_or(line_start, |end| at + end + 1);
            if separator == b' ' {
                blanks_for_tabs(&mut bytes[at..open]);
            }
            at = open + 1;
            if (open > line_start && bytes[open - 1] != separator)
                || is_comment(&bytes[line_start..open])
            {
                continue;
            }
            let close = self.close(bytes, open, separator);
            let is_stray = match close {
                Some(close) => {
                    bytes
                        .get(close + 1)
                        .is_some_and(|&next| next != separator && !next.is_ascii_whitespace())
                        && memchr(b'\n', &bytes[open..close]).is_some()
                }
                None if separator == b'\t' && (ended || bytes.len() - open > BLOCK) => true,
                None => false,
            };
            match close {
                _ if is_stray && separator != b'\t' => return Err(open),
                _ if is_stray => {
                    at =
                        memchr2(b'\t', b'\n', &bytes[open..]).map_or(bytes.len(), |end| open + end);
                    strays.push(open..open + bytes[open..at].trim_ascii_end().len());
                }
                Some(close) => at = close + 1,
                None => at = bytes.len(),
            }
        }
        // Without quotes, the splitter knows tabs for blanks itself.
        if separator == b' ' && at > 0 {
            blanks_for_tabs(&mut bytes[at..]);
        }
        if !strays.is_empty() {
            let (mut mended, mut done) = (Vec::with_capacity(bytes.len()), 0);
            for cell in strays {
                mended.extend(&bytes[done..cell.start]);
                mended.push(b'"');
                mended.extend(
                    bytes[cell.clone()]
                        .iter()
                        .flat_map(|&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == b'"'))),
                );
                mended.push(b'"');
                done = cell.end;
            }
            mended.extend(&bytes[done..]);
            *bytes = mended;
        }
        Ok(())
    }
}

fn blanks_for_tabs(bytes: &mut [u8]) {
    bytes.iter_mut().filter(|byte| **byte == b'\t').for_each(|byte| *byte = b' ');
}
