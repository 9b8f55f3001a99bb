//! Chooses by how much the rate of samples is lowered. More samples of a steady program would only refine what is known,
//! and each costs: its interrupt holds up the whole pool, and a timer that is soon due is set again at each context switch.

/// At this stride the timer is often due after the scheduler's next tick, and a context switch then leaves the hardware's alone.
const PAST_TICK: u64 = 8;
/// A program that has done no new work for this long is steady.
const STEADY_AFTER_NS: u64 = 2_000_000_000;
const VERY_STEADY_AFTER_NS: u64 = 8_000_000_000;
/// Setting the timer takes microseconds in a virtual machine, so switches this close together cost a percent or more.
const COSTLY_SWITCH_INTERVAL_NS: u64 = 1_000_000;
/// New work has the full rate for this long, whatever it costs.
const FULL_RATE_NS: u64 = 30_000_000;
const MIN_JUDGED_NS: u64 = 30_000_000;

#[derive(Default)]
pub struct Strides {
    /// The time and the count of switches at which their rate was last judged.
    judged: (u64, u64),
    switches_are_costly: bool,
}

impl Strides {
    /// `steady_ns` is the time for which the program has done nothing new, and `switches` counts all of the process's.
    pub fn next(&mut self, now_ns: u64, steady_ns: u64, switches: u64) -> u64 {
        let (elapsed_ns, new_switches) = (now_ns - self.judged.0, switches.saturating_sub(self.judged.1));
        if elapsed_ns >= MIN_JUDGED_NS {
            (self.judged, self.switches_are_costly) =
                ((now_ns, switches), new_switches * COSTLY_SWITCH_INTERVAL_NS > elapsed_ns);
        }
        match steady_ns {
            VERY_STEADY_AFTER_NS.. => 4 * PAST_TICK,
            STEADY_AFTER_NS.. => PAST_TICK,
            FULL_RATE_NS.. if self.switches_are_costly => PAST_TICK,
            _ => 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the stride at each tenth of a second, with new work at the start and after a second.
    fn strides(switches_a_second: u64) -> Vec<u64> {
        let mut strides = Strides::default();
        let at = |tenths: u64| {
            let steady_ns = 100_000_000 * if tenths < 10 { tenths } else { tenths - 10 };
            strides.next(100_000_000 * tenths, steady_ns, switches_a_second * tenths / 10)
        };
        (0..=90).map(at).collect()
    }

    #[test]
    fn the_rate_falls_when_the_program_is_steady_and_sooner_if_it_keeps_switching() {
        assert_eq!(strides(500), [vec![1; 30], vec![8; 60], vec![32]].concat());
        assert_eq!(strides(20_000), [vec![1], vec![8; 9], vec![1], vec![8; 79], vec![32]].concat());
    }
}
