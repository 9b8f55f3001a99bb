//! The program's events. Its plain pools are created with timestamps, and then read as it asked for them.

use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::api::{self, EventDescription, Handle, Pointer, PoolDescription, SUCCESS, Scope, Typed};
use super::event_pool::EventPool;
use super::events::{Event, Timestamps, Traits};
use guest::fork::PerProcess;
use guest::panic_guard::{contained, lock};
use hooks::hook::noting;
use hooks::hooks;

static POOLS: PerProcess<Mutex<FxHashMap<Handle, Pool>>> = PerProcess::new();

struct Pool {
    /// Of its events, but for their scope. `None` if it has an extension that we do not know, or is shared with other
    /// processes and has timestamps.
    traits: Option<Traits>,
    added_flags: u32,
    living_events: usize,
}

fn traits_of(context: Handle, pool: Handle, asked: &Typed<PoolDescription>, added_flags: u32) -> Option<Traits> {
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
        // Another process may reset it at any time.
        _ if asked.fields.flags & api::POOL_IPC != 0 => return None,
        _ => Timestamps::Programs,
    };
    Some(Traits { context, pool, timestamps, signal_scope: Scope::NONE, is_counter_based })
}

/// # Safety
/// The driver must just have accepted the description, and written the event.
unsafe fn counter_based_created(context: Handle, description: *const Typed<EventDescription>, event: *mut Handle) {
    // SAFETY: passed on to the caller.
    let (description, event) = unsafe { (description.as_ref(), *event) };
    // An extension can make it count the signals of many commands.
    let traits = description.is_none_or(|description| description.next.is_null()).then(|| {
        let fields = description.map_or(&EventDescription::DEFAULT_COUNTER, |description| &description.fields);
        let has_timestamps = fields.index_or_flags & api::COUNTER_ANY_TIMESTAMPS != 0;
        let timestamps = if has_timestamps { Timestamps::Programs } else { Timestamps::None };
        Traits { context, pool: 0, timestamps, signal_scope: fields.signal_scope(), is_counter_based: true }
    });
    Event::created(event, traits);
}

hooks! {
    HOOKS, |next, forward, api|

    fn zeEventPoolCreate(context: Handle, asked: *const Typed<PoolDescription>, count: u32, devices: Pointer, pool: *mut Handle) {
        const NOT_PLAIN: u32 = api::POOL_IPC | api::POOL_TIMESTAMPS | api::POOL_MAPPED_TIMESTAMPS;
        // SAFETY: the program passes null or a description.
        let Some(asked) = (unsafe { asked.as_ref() }) else { return next(context, asked, count, devices, pool) };
        let flags = asked.fields.flags | api::POOL_HOST_VISIBLE | api::POOL_TIMESTAMPS;
        let timed = Typed { fields: PoolDescription { flags, ..asked.fields }, ..*asked };
        let is_plain = asked.next.is_null() && asked.fields.flags & NOT_PLAIN == 0;
        // If the driver refuses ours, the program's own request gives it its own error.
        let (status, added_flags) = match is_plain && next(context, &timed, count, devices, pool) == SUCCESS {
            true => (SUCCESS, flags & !asked.fields.flags),
            false => (next(context, asked, count, devices, pool), 0),
        };
        noting(status, || {
            // SAFETY: the driver has just written it.
            let pool = unsafe { *pool };
            let traits = traits_of(context, pool, asked, added_flags);
            lock(POOLS.get()).insert(pool, Pool { traits, added_flags, living_events: 0 })
        })
    }

    fn zeEventPoolGetFlags(pool: Handle, flags: *mut u32) {
        // SAFETY: the driver has just written them.
        noting(forward(), || lock(POOLS.get()).get(&pool).map(|pool| unsafe { *flags &= !pool.added_flags }))
    }

    fn zeEventPoolDestroy(pool: Handle) {
        contained(|| {
            let destroyed = lock(POOLS.get()).remove(&pool);
            if destroyed.is_some_and(|pool| pool.living_events > 0) {
                Event::destroying_all(|traits| traits.pool == pool);
            }
        });
        forward()
    }

    fn zeEventCreate(pool: Handle, description: *const Typed<EventDescription>, event: *mut Handle) {
        noting(forward(), || {
            let traits = lock(POOLS.get()).get_mut(&pool).and_then(|pool| pool.traits.inspect(|_| pool.living_events += 1));
            // SAFETY: the driver has just read the one and written the other.
            let (signal_scope, event) = unsafe { ((*description).fields.signal_scope(), *event) };
            Event::created(event, traits.map(|traits| Traits { signal_scope, ..traits }))
        })
    }

    fn zeEventCounterBasedCreate(context: Handle, device: Handle, description: *const Typed<EventDescription>, event: *mut Handle) {
        // SAFETY: the call has succeeded.
        noting(forward(), || unsafe { counter_based_created(context, description, event) })
    }

    fn zexCounterBasedEventCreate2(context: Handle, device: Handle, description: *const Typed<EventDescription>, event: *mut Handle) {
        // SAFETY: the call has succeeded.
        noting(forward(), || unsafe { counter_based_created(context, description, event) })
    }

    fn zeEventDestroy(event: Handle) {
        contained(|| {
            let traits = Event::known(event)?.destroying()?;
            lock(POOLS.get()).get_mut(&traits.pool).map(|pool| pool.living_events = pool.living_events.saturating_sub(1))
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
            Event::destroying_all(|traits| traits.context == context);
        });
        forward()
    }
}
