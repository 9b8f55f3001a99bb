//! What the collector is asked to do: by the program through the C API, or by `aiflame start` and
//! `aiflame stop` through the run folder.

use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use super::Recorder;
use format::control::Command;

const MAILBOX_INTERVAL: Duration = Duration::from_millis(190);
/// How long [`Request::Settle`] waits for launches that are still running.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Request {
    /// Have a recording in the folder that the settings name now.
    Open,
    /// Write what is known.
    Flush,
    /// The same, once every launch has its time.
    Settle,
}

/// Takes the outcome of the write.
pub type Reply = SyncSender<Result<(), String>>;

enum Asker {
    Program(Reply),
    Mailbox(Command),
}

pub(super) struct Requests {
    waiting: Vec<(Request, Asker, Instant)>,
    ready: Vec<Asker>,
    next_mailbox_check: Instant,
}

impl Requests {
    pub fn new() -> Self {
        Self { waiting: Vec::new(), ready: Vec::new(), next_mailbox_check: Instant::now() }
    }

    pub fn add(&mut self, request: Request, reply: Reply) {
        self.waiting.push((request, Asker::Program(reply), Instant::now()));
    }

    pub fn obey(&mut self, recorder: &'static Recorder, read_mailbox: impl FnOnce() -> Option<Command>) {
        let is_obeying = self.waiting.iter().any(|(_, asker, _)| matches!(asker, Asker::Mailbox(_)));
        if is_obeying || Instant::now() < self.next_mailbox_check {
            return;
        }
        self.next_mailbox_check = Instant::now() + MAILBOX_INTERVAL;
        let Some(command) = read_mailbox() else { return };
        let (switch, request): (fn(_), _) = match command {
            Command::Start => (Recorder::start_window, Request::Flush),
            Command::Stop => (Recorder::stop_window, Request::Settle),
        };
        switch(recorder);
        self.waiting.push((request, Asker::Mailbox(command), Instant::now()));
    }

    pub fn any_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether one has waited in vain for launches to finish.
    pub fn any_timed_out(&self) -> bool {
        self.waiting.iter().any(|(request, _, since)| *request == Request::Settle && since.elapsed() > SETTLE_TIMEOUT)
    }

    /// Whether any is to be answered after the next write.
    pub fn any_ready(&mut self, is_settled: bool) -> bool {
        let ready = self.waiting.extract_if(.., |(request, ..)| *request != Request::Settle || is_settled);
        self.ready.extend(ready.map(|(_, asker, _)| asker));
        !self.ready.is_empty()
    }

    pub fn answer(&mut self, outcome: &Result<(), String>, acknowledge: impl Fn(Command)) {
        for asker in self.ready.drain(..) {
            match asker {
                // The asker may have given up.
                Asker::Program(reply) => _ = reply.try_send(outcome.clone()),
                Asker::Mailbox(command) => acknowledge(command),
            }
        }
    }
}
