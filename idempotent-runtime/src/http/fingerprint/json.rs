//! JSON without its spelling: no white space, no escapes, and members sorted.

use std::cmp::Ordering;

use hifijson::escape::Lex as _;
use hifijson::token::Lex as _;
use hifijson::{Read as _, SliceLexer};
use sha2::{Digest as _, Sha256};

use super::number::Number;
use super::order::head;
use crate::record::Rules;

/// As deep as `serde_json` reads.
pub(super) const MAX_DEPTH: usize = 128;
/// An object larger than this is replaced by its digest, so that sorting the objects around it
/// does not move its bytes again at every level.
const MAX_INLINE: usize = 1024;
/// Ends a string. It never occurs in UTF-8.
const END: u8 = 0xFF;

pub(super) fn canonical(text: &[u8], rules: Rules) -> Option<Vec<u8>> {
    str::from_utf8(text).ok()?;
    let mut writer = Writer {
        rules,
        lexer: SliceLexer::new(text),
        out: Vec::with_capacity(2 * text.len()),
        members: Vec::with_capacity(16),
    };
    writer.value(0)?;
    writer.lexer.ws_peek().is_none().then_some(writer.out)
}

struct Writer<'a> {
    rules: Rules,
    lexer: SliceLexer<'a>,
    out: Vec<u8>,
    /// The members of all objects that are still open, innermost last.
    members: Vec<Member>,
}

/// Positions in `out`. They are narrow, because a member can be as short as five bytes.
struct Member {
    start: u32,
    end: u32,
    head: u64,
}

impl Writer<'_> {
    fn value(&mut self, depth: usize) -> Option<()> {
        match self.lexer.ws_peek()? {
            b'"' => self.string(),
            b'[' | b'{' if depth == MAX_DEPTH => None,
            b'[' => self.sequence(b'[', b']', |writer| writer.value(depth + 1)),
            b'{' => self.object(depth),
            b'-' | b'0'..=b'9' => self.number(),
            initial => self.lexer.null_or_bool().map(|_| self.out.push(initial)),
        }
    }

    fn number(&mut self) -> Option<()> {
        let (number, rest) = Number::split_off(self.lexer.as_slice())?;
        match self.rules {
            Rules::Version1 => self.out.extend_from_slice(number.text),
            _ => number.write_value(&mut self.out),
        }
        self.lexer = SliceLexer::new(rest);
        self.out.push(b',');
        Some(())
    }

    fn string(&mut self) -> Option<()> {
        self.lexer.expect(SliceLexer::ws_peek, b'"')?;
        self.out.push(b'"');
        loop {
            let text = self.lexer.as_slice();
            // Some clients escape every character of a script.
            if !text.starts_with(b"\\") {
                let (plain, rest) = text.split_at(plain_length(text));
                self.out.extend_from_slice(plain);
                self.lexer = SliceLexer::new(rest);
            }
            match self.lexer.take_next()? {
                b'"' => break,
                b'\\' => {
                    let kind = self.lexer.take_next()?;
                    let character = self.lexer.escape(kind).ok()?;
                    self.out.extend(character.encode_utf8(&mut [0; 4]).bytes());
                }
                _ => return None,
            }
        }
        self.out.push(END);
        Some(())
    }

    fn sequence(&mut self, open: u8, close: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.out.push(open);
        if self.lexer.discarded().ws_peek()? != close {
            item(self)?;
            while self.lexer.expect(SliceLexer::ws_peek, b',').is_some() {
                item(self)?;
            }
        }
        self.out.push(close);
        self.lexer.expect(SliceLexer::ws_peek, close)
    }

    fn object(&mut self, depth: usize) -> Option<()> {
        let (start, first_member) = (self.out.len(), self.members.len());
        self.sequence(b'{', b'}', |writer| writer.member(depth))?;
        self.sort(start + 1, first_member);
        self.members.truncate(first_member);
        if self.out.len() - start > MAX_INLINE {
            let digest = Sha256::digest(&self.out[start..]);
            self.out.truncate(start);
            self.out.push(b'#');
            self.out.extend_from_slice(&digest);
        }
        Some(())
    }

    fn member(&mut self, depth: usize) -> Option<()> {
        let start = self.out.len();
        self.string()?;
        let head = head(&self.out[start + 1..]);
        self.lexer.expect(SliceLexer::ws_peek, b':')?;
        let is_absent = self.rules == Rules::Version3 && self.lexer.ws_peek()? == b'n';
        self.value(depth + 1)?;
        if is_absent {
            self.out.truncate(start);
            return Some(());
        }
        self.members.push(Member { start: start.try_into().ok()?, end: self.out.len().try_into().ok()?, head });
        Some(())
    }

    /// Sorts the innermost object's members, which begin at `start`. Same-named ones keep their order.
    fn sort(&mut self, start: usize, first_member: usize) {
        let (out, members) = (&mut self.out, &mut self.members[first_member..]);
        let order = |left: &Member, right: &Member| {
            let by_name = || compare_strings(&out[left.start as usize..], &out[right.start as usize..]);
            left.head.cmp(&right.head).then_with(by_name).then(left.start.cmp(&right.start))
        };
        if members.is_sorted_by(|left, right| order(left, right).is_le()) {
            return;
        }
        members.sort_unstable_by(order);
        let end = out.len();
        for member in members {
            out.extend_from_within(member.start as usize..member.end as usize);
        }
        out.copy_within(end.., start);
        out.truncate(end);
    }
}

/// Compares the written strings at the start of `left` and `right`.
fn compare_strings(left: &[u8], right: &[u8]) -> Ordering {
    let deciding = left.iter().zip(right).find(|&(left, right)| left != right || *left == END);
    deciding.map_or(Ordering::Equal, |(left, right)| left.cmp(right))
}

/// How many bytes of a string stand for themselves.
fn plain_length(text: &[u8]) -> usize {
    let is_special = |byte: u8| (byte == b'"') | (byte == b'\\') | (byte < b' ');
    // Without an early exit, the compiler tests a whole block at once.
    let is_plain = |block: &&[u8; 16]| !block.iter().fold(false, |found, &byte| found | is_special(byte));
    let skipped = 16 * text.as_chunks().0.iter().take_while(is_plain).count();
    skipped + text[skipped..].iter().take_while(|&&byte| !is_special(byte)).count()
}
