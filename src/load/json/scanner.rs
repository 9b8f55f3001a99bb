//! Steps over the tokens of JSON, several times as fast as serde_json does.
//!
//! It accepts only valid JSON, and not all of that. It gives `None` for the rest, which serde_json then reads or refuses.

/// Deeper values are rare, and would need a stack that grows.
const MAX_DEPTH: u32 = 16;

/// A call that is not inlined gets a copy, so that the caller can keep the position in a register.
#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    pub text: &'a str,
    pub at: usize,
}

impl<'a> Scanner<'a> {
    /// Goes to the value of an object's next member and returns its key, or goes past the object's end.
    pub fn next_key(&mut self, is_first: bool) -> Option<Option<&'a str>> {
        if is_first {
            self.expect(b'{')?;
        }
        if self.take_if(b'}') {
            return Some(None);
        }
        if !is_first {
            self.expect(b',')?;
        }
        self.expect(b'"')?;
        let start = self.at;
        (self.skip_plain_characters()? == b'"').then_some(())?;
        let key = &self.text[start..self.at - 1];
        self.expect(b':')?;
        self.peek().map(|_| Some(key))
    }

    /// Returns the text of the value that comes next.
    #[inline(always)]
    pub fn value(&mut self) -> Option<&'a str> {
        self.peek()?;
        let start = self.at;
        self.skip_value(0)?;
        self.text.split_at_checked(self.at)?.0.split_at_checked(start).map(|(_, value)| value)
    }

    #[inline(always)]
    fn skip_value(&mut self, depth: u32) -> Option<()> {
        match self.byte()? {
            b'"' => self.skip_string(),
            b'-' | b'0'..=b'9' => self.skip_number(),
            _ => self.end_of_other_value(depth).map(|end| self.at = end),
        }
    }

    #[inline(never)]
    fn end_of_other_value(mut self, depth: u32) -> Option<usize> {
        (depth < MAX_DEPTH).then_some(())?;
        match self.byte()? {
            b'{' => {
                let (mut inside, mut is_first) = (self, true);
                while inside.next_key(std::mem::take(&mut is_first))?.is_some() {
                    inside.skip_value(depth + 1)?;
                }
                self = inside;
            }
            b'[' => {
                self.at += 1;
                let mut has_more = self.peek()? != b']';
                while has_more {
                    self.peek()?;
                    self.skip_value(depth + 1)?;
                    has_more = self.take_if(b',');
                }
                self.expect(b']')?;
            }
            _ => {
                let rest = self.text.get(self.at..)?;
                self.at += ["true", "false", "null"].iter().find(|word| rest.starts_with(**word))?.len();
            }
        }
        Some(self.at)
    }

    #[inline(always)]
    fn skip_string(&mut self) -> Option<()> {
        self.at += 1;
        loop {
            match self.skip_plain_characters()? {
                b'"' => return Some(()),
                b'\\' if b"\"\\/bfnrt".contains(&self.byte()?) => self.at += 1,
                _ => return None,
            }
        }
    }

    /// Consumes a string up to and including its next quote, backslash or control character, and returns that.
    #[inline(always)]
    fn skip_plain_characters(&mut self) -> Option<u8> {
        self.skip_until(|word| below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1) | below(word, b' '))?;
        self.byte().inspect(|_| self.at += 1)
    }

    #[inline(always)]
    fn skip_number(&mut self) -> Option<()> {
        if self.byte()? == b'-' {
            self.at += 1;
        }
        if self.byte()? == b'0' {
            self.at += 1;
        } else {
            self.skip_digits()?;
        }
        if self.byte()? == b'.' {
            self.at += 1;
            self.skip_digits()?;
        }
        if matches!(self.byte()?, b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.byte()?, b'+' | b'-'));
            self.skip_digits()?;
        }
        Some(())
    }

    #[inline(always)]
    fn skip_digits(&mut self) -> Option<()> {
        let start = self.at;
        self.skip_until(|word| below(word, b'0') | above(word, b'9'))?;
        (self.at > start).then_some(())
    }

    /// Goes to the first byte in which `marks` sets a bit, eight bytes at a time.
    #[inline(always)]
    fn skip_until(&mut self, marks: impl Fn(u64) -> u64) -> Option<()> {
        loop {
            let marks = marks(u64::from_le_bytes(*self.text.as_bytes().get(self.at..)?.first_chunk()?));
            if marks != 0 {
                self.at += marks.trailing_zeros() as usize / 8;
                return Some(());
            }
            self.at += 8;
        }
    }

    #[inline(always)]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Goes to the next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn take_if(&mut self, punctuation: u8) -> bool {
        let is_next = self.byte() == Some(punctuation) || self.peek() == Some(punctuation);
        if is_next {
            self.at += 1;
        }
        is_next
    }

    #[inline(always)]
    fn expect(&mut self, punctuation: u8) -> Option<()> {
        self.take_if(punctuation).then_some(())
    }
}

const fn each(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// Marks the bytes of a word that are below a bound. Only the first mark is exact, because a subtraction borrows.
const fn below(word: u64, bound: u8) -> u64 {
    word.wrapping_sub(each(bound)) & !word & each(0x80)
}

/// The same for bytes above a bound, which must be ASCII.
const fn above(word: u64, bound: u8) -> u64 {
    (word.wrapping_add(each(0x7f - bound)) | word) & each(0x80)
}
