//! The program's events. We create its plain pools with timestamps, and answer queries as if we had not.

use std::sync::MutexGuard;

use guest::panic_guard::{contained, lock};
use hooks::hook::noting;
use hooks::hooks;
use rustc_hash::FxHashMap;

use crate::api::{self, EventDescription, Handle, In, Out, Pointer, PoolDescription, SUCCESS, Scope, Typed};
use crate::event_pool::EventPool;
use crate::events::{Event, EventInfo, Timestamps};
use crate::process;

pub struct Pool {
    /// Its events have these, each with its own scope. It is `None` if the pool has an extension that we do not know,
    /// or has timestamps and is shared with other processes.
    info: Option<EventInfo>,
    added_flags: u32,
    live_events: usize,
}

fn pools() -> MutexGuard<'static, FxHashMap<Handle, Pool>> {
    lock(&process().program_pools)
}

fn info_of(context: Handle, pool: Handle, asked: &Typed<PoolDescription>, added_flags: u32) -> Option<EventInfo> {
    // SAFETY: the driver has just accepted the chain.
    let extension = unsafe { asked.next.as_ref() };
    let is_counter_based = match extension {
        None => false,
        Some(only) if only.kind == api::COUNTER_POOL_TYPE && only.next.is_null() => true,
        Some(_) => return None,
    };
    let timestamps = match asked.fields.flags & (api::POOL_TIMESTAMPS | api::POOL_MAPPED_TIMESTAMPS) {
        0 if added_flags == 0 => Timestamps::None,
        0 => Timestamps::Ours,
        // Another process may reset such an event at any time.
        _ if asked.fields.flags & api::POOL_IPC != 0 => return None,
        _ => Timestamps::Programs,
    };
    Some(EventInfo { context, pool, timestamps, signal_scope: Scope::NONE, is_counter_based })
}

hooks! {
    HOOKS, |next, forward, api|

    fn zeEventPoolCreate(context: Handle, asked: In<PoolDescription>, count: u32, devices: Pointer, pool: Out<Handle>) {
        const NOT_PLAIN: u32 = api::POOL_IPC | api::POOL_TIMESTAMPS | api::POOL_MAPPED_TIMESTAMPS;
        let Some(asked) = asked else { return forward() };
        let flags = asked.fields.flags | api::POOL_HOST_VISIBLE | api::POOL_TIMESTAMPS;
        let timed = Typed { fields: PoolDescription { flags, ..asked.fields }, ..*asked };
        let is_plain = asked.next.is_null() && asked.fields.flags & NOT_PLAIN == 0;
        // If the driver refuses our description, this repeats the program's request, so that it gets its own error.
        let (status, added_flags) = match is_plain && next(context, Some(&timed), count, devices, pool) == SUCCESS {
            true => (SUCCESS, flags & !asked.fields.flags),
            false => (forward(), 0),
        };
        noting(status, || {
            let pool = pool?.get();
            let info = info_of(context, pool, asked, added_flags);
            pools().insert(pool, Pool { info, added_flags, live_events: 0 })
        })
    }

    fn zeEventPoolGetFlags(pool: Handle, flags: Out<u32>) {
        noting(forward(), || pools().get(&pool).zip(flags).map(|(pool, flags)| flags.set(flags.get() & !pool.added_flags)))
    }

    fn zeEventPoolDestroy(pool: Handle) {
        contained(|| {
            let destroyed = pools().remove(&pool);
            if destroyed.is_some_and(|pool| pool.live_events > 0) {
                Event::destroying_all(|info| info.pool == pool);
            }
        });
        forward()
    }

    fn zeEventCreate(pool: Handle, description: In<EventDescription>, event: Out<Handle>) {
        noting(forward(), || {
            let info = pools().get_mut(&pool).and_then(|pool| pool.info.inspect(|_| pool.live_events += 1));
            let signal_scope = description?.fields.signal_scope();
            Some(Event::created(event?.get(), info.map(|info| EventInfo { signal_scope, ..info })))
        })
    }

    fn zeEventCounterBasedCreate | zexCounterBasedEventCreate2(context: Handle, device: Handle, description: In<EventDescription>, event: Out<Handle>) {
        noting(forward(), || {
            let fields = description.map_or(&EventDescription::DEFAULT_COUNTER, |description| &description.fields);
            let has_timestamps = fields.index_or_flags & api::COUNTER_ANY_TIMESTAMPS != 0;
            let timestamps = if has_timestamps { Timestamps::Programs } else { Timestamps::None };
            let info = EventInfo { context, pool: 0, timestamps, signal_scope: fields.signal_scope(), is_counter_based: true };
            // An extension can make the event count the signals of many commands, so we do not read one that has any.
            Some(Event::created(event?.get(), description.is_none_or(|typed| typed.next.is_null()).then_some(info)))
        })
    }

    fn zeEventDestroy(event: Handle) {
        contained(|| {
            let info = Event::known(event)?.destroying()?;
            pools().get_mut(&info.pool).map(|pool| pool.live_events = pool.live_events.saturating_sub(1))
        });
        forward()
    }

    fn zeEventHostReset(event: Handle) {
        contained(|| Event::known(event).map(Event::host_resetting));
        forward()
    }

    fn zeEventHostSignal(event: Handle) {
        contained(|| Event::known(event).map(|event| event.changing(true)));
        forward()
    }

    fn zeContextDestroy(context: Handle) {
        contained(|| {
            EventPool::close_all(context);
            Event::destroying_all(|info| info.context == context);
        });
        forward()
    }
}
