//! Finds the fields of ordinary events, by guessing that each is laid out as an earlier one was.
//!
//! A *gap* is the text between two values of an object, such as `, "dur": `, or between a value and an end of the object.
//! Few gaps follow any other, so one comparison usually does for the punctuation, the key and its lookup.

use rustc_hash::FxHashMap;

use super::fields::{Arguments, Event, Object, Raw};
use super::scanner::Scanner;

const MAX_GAP_BYTES: usize = 48;
const MAX_GAPS: usize = 256;
const GUESSES: usize = 4;

#[derive(Default)]
pub struct EventScanner {
    of_events: Gaps,
    of_arguments: Gaps,
}

impl EventScanner {
    /// Fills an empty event from the start of the text, and returns its length there. An event is too large to move cheaply.
    /// For `None`, serde_json must decide what the text is.
    pub fn scan<'a>(&mut self, text: &'a str, event: &mut Event<'a>) -> Option<usize> {
        let (mut scanner, mut gap, mut has_arguments) = (Scanner { text, at: 0 }, START, false);
        while let Some(place) = self.of_events.next_place::<Event>(&mut gap, &mut scanner)? {
            if place != Event::place_of("args") {
                set(event, place, scanner.value()?);
                continue;
            }
            // Later arguments would replace the earlier ones.
            (!std::mem::replace(&mut has_arguments, true)).then_some(())?;
            let mut gap = START;
            while let Some(place) = self.of_arguments.next_place::<Arguments>(&mut gap, &mut scanner)? {
                set(&mut event.arguments, place, scanner.value()?);
            }
        }
        Some(scanner.at)
    }
}

#[inline(always)]
fn set<'a>(object: &mut impl Object<'a>, place: u8, value: &'a str) {
    if let Some(field) = object.raw_at(place) {
        *field = Raw::of_value(value);
    }
}

/// These two gaps match no text. The first comes before an object, and the second stands for all that are not kept.
const START: u8 = 0;
const UNKNOWN: u8 = 1;

#[derive(Clone, Copy)]
struct Gap {
    text: [u8; MAX_GAP_BYTES],
    mask: [u8; MAX_GAP_BYTES],
    length: usize,
    /// This field's value follows. It is `None` at the end of the object.
    place: Option<u8>,
    /// These gaps have come next, the latest to be learnt first.
    guesses: [u8; GUESSES],
}

impl Gap {
    const NEVER: Self = Self {
        text: [1; MAX_GAP_BYTES],
        mask: [0; MAX_GAP_BYTES],
        length: 0,
        place: None,
        guesses: [UNKNOWN; GUESSES],
    };

    /// This has no early exit, so that it compiles to a few vector instructions.
    #[inline(always)]
    fn begins(&self, text: &[u8; MAX_GAP_BYTES]) -> bool {
        (0..MAX_GAP_BYTES).fold(true, |is_same, at| is_same & (text[at] & self.mask[at] == self.text[at]))
    }
}

/// Holds the gaps of one type of object.
struct Gaps {
    all: Box<[Gap; MAX_GAPS]>,
    ids: FxHashMap<Box<str>, u8>,
}

impl Default for Gaps {
    fn default() -> Self {
        Self { all: Box::new([Gap::NEVER; MAX_GAPS]), ids: FxHashMap::default() }
    }
}

impl Gaps {
    /// Consumes the gap that follows `gap`, which it then replaces, and returns the new gap's place.
    #[inline(always)]
    fn next_place<'a, T: Object<'a>>(&mut self, gap: &mut u8, scanner: &mut Scanner) -> Option<Option<u8>> {
        if let Some(text) = scanner.text.as_bytes().get(scanner.at..).and_then(<[u8]>::first_chunk) {
            for &id in &self.all[usize::from(*gap)].guesses {
                let guess = &self.all[usize::from(id)];
                if guess.begins(text) {
                    (*gap, scanner.at) = (id, scanner.at + guess.length);
                    return Some(guess.place);
                }
            }
        }
        let place;
        (*gap, scanner.at, place) = self.learn(*gap, *scanner, T::place_of)?;
        Some(place)
    }

    /// Returns the next gap, its end and its place.
    #[inline(never)]
    fn learn(
        &mut self,
        previous: u8,
        mut scanner: Scanner,
        place_of: fn(&str) -> u8,
    ) -> Option<(u8, usize, Option<u8>)> {
        let start = scanner.at;
        let place = scanner.next_key(previous == START)?.map(place_of);
        let text = scanner.text.get(start..scanner.at)?;
        let Some(id) = self.ids.get(text).copied().or_else(|| self.add(text, place)) else {
            return Some((UNKNOWN, scanner.at, place));
        };
        let guesses = &mut self.all[usize::from(previous)].guesses;
        guesses.rotate_right(1);
        guesses[0] = id;
        Some((id, scanner.at, place))
    }

    fn add(&mut self, text: &str, place: Option<u8>) -> Option<u8> {
        let id =
            u8::try_from(usize::from(UNKNOWN) + 1 + self.ids.len()).ok().filter(|_| text.len() <= MAX_GAP_BYTES)?;
        let mut gap = Gap { text: [0; MAX_GAP_BYTES], length: text.len(), place, ..Gap::NEVER };
        gap.text[..text.len()].copy_from_slice(text.as_bytes());
        gap.mask[..text.len()].fill(u8::MAX);
        self.all[usize::from(id)] = gap;
        self.ids.insert(text.into(), id);
        Some(id)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::*;
    use crate::json::first_value;

    const KEYS: [&str; 7] =
        ["ph", "name", "ts", "grid", "size", "Bytes", "a key that is longer than any gap that is kept"];
    const VALUES: [&str; 9] =
        ["null", "true", "0", "-1.5e+3", "1661203462789550", r#""é \" \\""#, "[[1, 2], [ ]]", r#"{"a": {}}"#, r#""""#];
    const BLANKS: [&str; 4] = ["", " ", " ", "\n\t  "];
    const DAMAGE: [&str; 16] = ["", ",", ":", "\"", "\\", "{", "}", "[", "]", "0", ".", "e", "-", "\n", "\0", "\\u00"];

    fn object(members: impl Strategy<Value = (&'static str, String)>) -> impl Strategy<Value = String> {
        let member = (members, select(&BLANKS[..]), select(&BLANKS[..]));
        let member = member.prop_map(|((key, value), before, after)| format!("{before}\"{key}\":{after}{value}"));
        prop::collection::vec(member, 0..5).prop_map(|members| format!("{{{}}}", members.join(",")))
    }

    fn member() -> impl Strategy<Value = (&'static str, String)> {
        (select(&KEYS[..]), select(&VALUES[..]).prop_map(String::from))
    }

    fn event() -> impl Strategy<Value = String> {
        object(prop_oneof![3 => member(), 1 => (Just("args"), object(member()))])
    }

    fn fields<'a>(event: &mut Event<'a>) -> Vec<&'a str> {
        let mut fields = Vec::from_iter((0..u8::MAX).filter_map(|place| Some(event.raw_at(place)?.0)));
        fields.extend((0..u8::MAX).filter_map(|place| Some(event.arguments.raw_at(place)?.0)));
        fields
    }

    /// Returns whether the scanner took the event.
    fn assert_agrees(scanner: &mut EventScanner, event: &str) -> bool {
        let (text, mut scanned) = (format!("{event},{:MAX_GAP_BYTES$}", ""), Event::default());
        let Some(length) = scanner.scan(&text, &mut scanned) else { return false };
        let (mut parsed, parsed_length) = first_value::<Event>(&text).expect(event);
        assert_eq!((fields(&mut scanned), length), (fields(&mut parsed), parsed_length), "{event}");
        true
    }

    proptest! {
        #[test]
        fn it_takes_valid_events_and_no_others_and_finds_what_serde_json_does(
            events in prop::collection::vec((event(), any::<Index>(), 0..2_usize, select(&DAMAGE[..])), 1..40),
        ) {
            let mut scanner = EventScanner::default();
            for (mut event, place, removed, damage) in events {
                prop_assert!(assert_agrees(&mut scanner, &event) || event.matches("args").count() > 1, "{}", event);
                let start = event.floor_char_boundary(place.index(event.len()));
                event.replace_range(start..event.ceil_char_boundary(start + removed), damage);
                assert_agrees(&mut scanner, &event);
            }
        }
    }

    #[test]
    fn keys_past_the_limit_on_gaps_are_still_read() {
        let mut scanner = EventScanner::default();
        for key in (0..2 * MAX_GAPS).chain(0..2 * MAX_GAPS) {
            assert!(assert_agrees(&mut scanner, &format!("{{\"{key}\": 1,{:key$}\"ts\": {key}}}", "")));
        }
    }
}
