//! The tickets of launches that a program describes itself, and which of them still await their times.
//!
//! A ticket holds its launch's site and serial number. So it needs no freeing, and a launch costs one bit of memory.

use std::collections::BTreeMap;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::Recorder;
use super::unfinished::UnendedLaunches;
use format::records::Site;
use guest::fork;
use guest::panic_guard::lock;

/// What a launch gets while nothing is being recorded. Reports on it are ignored.
pub const UNRECORDED: u64 = 0;
const SITE_SHIFT: u32 = 32;
const PROCESS_SHIFT: u32 = 56;
const MAX_SITES: usize = 1 << (PROCESS_SHIFT - SITE_SHIFT);
/// A launch can get its times until this many have followed it. Their bits take 8 MiB.
const MAX_AGE_LAUNCHES: u64 = 1 << 26;
/// Later launches without times are not listed as unfinished.
const MAX_LISTED: usize = 1 << 16;

#[derive(Debug, PartialEq)]
pub enum TicketError {
    Unknown,
    HasTimes,
    TooOld,
}

#[derive(Default)]
pub(crate) struct Tickets {
    sites: IndexSet<Site, FxBuildHasher>,
    next_serial: u64,
    /// Reports on the launches of an earlier recording are ignored.
    recording: u16,
    first_serial_of_recording: u64,
    /// A ring with a bit for each serial number, set while the launch has no times.
    untimed: Vec<u64>,
    /// The site and submission time of the oldest launches without times.
    listed: BTreeMap<u64, (Site, u64)>,
    has_times: bool,
    has_samples: bool,
}

impl Recorder {
    pub(crate) fn tickets(&self) -> MutexGuard<'static, Tickets> {
        let process = self.process();
        let (mut tickets, recording) =
            (lock(&process.described.tickets), process.recording_number.load(Ordering::Relaxed));
        if std::mem::replace(&mut tickets.recording, recording) != recording {
            tickets.first_serial_of_recording = tickets.next_serial;
            tickets.listed.clear();
        }
        tickets
    }
}

/// Returns a number that is never 0, and that differs in a forked child.
fn process_mark() -> u64 {
    u64::from(fork::generation() % 255) + 1
}

/// Returns the word and the bit of a serial number in the ring.
fn place_of(serial: u64) -> (usize, u64) {
    ((serial % MAX_AGE_LAUNCHES / 64) as usize, 1 << (serial % 64))
}

impl Tickets {
    /// `None` if reports on the launch are ignored.
    pub fn site_for_samples(&mut self, ticket: u64) -> Result<Option<Site>, TicketError> {
        let found = self.find(ticket)?;
        self.has_samples |= found.is_some();
        Ok(found.map(|(site, _)| site))
    }

    /// Returns the site as for samples, but only once for each launch. A failed `check` leaves the ticket as it was.
    pub fn site_for_times<E: From<TicketError>>(
        &mut self,
        ticket: u64,
        check: Result<(), E>,
    ) -> Result<Option<Site>, E> {
        let Some((site, serial)) = self.find(ticket)? else { return Ok(None) };
        check?;
        self.mark_timed(serial)?;
        Ok(Some(site))
    }

    /// Adds the launches without times, unless the runtime gives only samples and so never reports an end.
    pub fn add_unended(&self, launches: &mut UnendedLaunches) {
        if self.has_times || !self.has_samples {
            self.listed.values().for_each(|&(site, submit_ns)| launches.add(site.caller, site.work, submit_ns));
        }
    }

    pub fn issue(&mut self, site: Site, submit_ns: u64) -> u64 {
        if self.sites.len() == MAX_SITES && !self.sites.contains(&site) {
            return UNRECORDED;
        }
        let (index, serial) = (self.sites.insert_full(site).0 as u64, self.next_serial);
        self.next_serial += 1;
        let (word, bit) = place_of(serial);
        self.untimed.resize(self.untimed.len().max(word + 1), 0);
        self.untimed[word] |= bit;
        if self.listed.len() < MAX_LISTED {
            self.listed.insert(serial, (site, submit_ns));
        }
        process_mark() << PROCESS_SHIFT | index << SITE_SHIFT | u64::from(serial as u32)
    }

    fn find(&self, ticket: u64) -> Result<Option<(Site, u64)>, TicketError> {
        if ticket == UNRECORDED {
            return Ok(None);
        }
        let site = self.sites.get_index((ticket >> SITE_SHIFT) as usize % MAX_SITES);
        let later_launches = (self.next_serial as u32).wrapping_sub(1).wrapping_sub(ticket as u32);
        let serial = self.next_serial.checked_sub(u64::from(later_launches) + 1);
        let (&site, serial) =
            site.zip(serial).filter(|_| ticket >> PROCESS_SHIFT == process_mark()).ok_or(TicketError::Unknown)?;
        Ok((serial >= self.first_serial_of_recording).then_some((site, serial)))
    }

    fn mark_timed(&mut self, serial: u64) -> Result<(), TicketError> {
        let (word, bit) = place_of(serial);
        if self.next_serial - serial > MAX_AGE_LAUNCHES {
            return Err(TicketError::TooOld);
        } else if self.untimed[word] & bit == 0 {
            return Err(TicketError::HasTimes);
        }
        self.untimed[word] &= !bit;
        self.listed.remove(&serial);
        self.has_times = true;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use format::records::{Caller, StackId, StreamId, ThreadId, WorkId};

    #[test]
    fn a_ticket_takes_times_once_and_no_later_launch_takes_its_place() {
        let site =
            Site { caller: Caller { stack: StackId(1), thread: ThreadId(2) }, stream: StreamId(3), work: WorkId(4) };
        // The serial numbers pass the 32 bits that a ticket has of them.
        let mut tickets = Tickets { next_serial: u32::MAX.into(), ..Tickets::default() };
        let time = |tickets: &mut Tickets, ticket| tickets.mark_timed(tickets.find(ticket)?.unwrap().1);
        let [first, second, old] = [(); 3].map(|()| tickets.issue(site, 0));
        assert_eq!(
            [second, second, first, first].map(|ticket| time(&mut tickets, ticket)),
            [Ok(()), Err(TicketError::HasTimes), Ok(()), Err(TicketError::HasTimes)]
        );
        tickets.next_serial += MAX_AGE_LAUNCHES - 1;
        let on_the_same_bit = tickets.issue(site, 0);
        assert_eq!([old, on_the_same_bit].map(|ticket| time(&mut tickets, ticket)), [Err(TicketError::TooOld), Ok(())]);
    }
}
