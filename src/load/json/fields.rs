//! The fields of a trace's events, as slices of the text. Their types vary by release and vendor, so each is parsed
//! only where it is used.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The text of a JSON value. It is empty for one that is absent or null.
#[derive(Clone, Copy, Default)]
pub struct Raw<'a>(pub &'a str);

impl<'de> Deserialize<'de> for Raw<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::of_value(<&RawValue>::deserialize(deserializer)?.get()))
    }
}

impl<'a> Raw<'a> {
    pub(super) fn of_value(text: &'a str) -> Self {
        Self(if text == "null" { "" } else { text })
    }

    fn as_raw(&mut self) -> Option<&mut Self> {
        Some(self)
    }

    pub fn non_null(self) -> Option<Self> {
        (!self.0.is_empty()).then_some(self)
    }

    /// Returns the text without its quotes. Escapes are left as they are.
    pub fn unquoted(self) -> &'a str {
        self.0.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(self.0)
    }

    pub fn text(self) -> Cow<'a, str> {
        let unescaped = self.0.contains('\\').then(|| serde_json::from_str(self.0).ok()).flatten();
        unescaped.map_or(Cow::Borrowed(self.unquoted()), Cow::Owned)
    }

    /// Parses an integer leniently: ROCm writes sizes as strings, and tools that rewrite a trace add a decimal point.
    pub fn integer<T: FromStr + TryFrom<i128>>(self) -> Option<T> {
        self.non_null()?.unquoted().parse().ok().or_else(|| (self.float()? as i128).try_into().ok())
    }

    pub fn integers<T: FromStr + TryFrom<i128>>(self) -> Option<Vec<T>> {
        self.parsed::<Vec<Raw>>()?.into_iter().map(Raw::integer).collect()
    }

    pub fn float(self) -> Option<f64> {
        self.unquoted().parse().ok().filter(|number: &f64| number.is_finite())
    }

    /// Converts microseconds digit by digit, since a double cannot hold the nanoseconds since 1970. It saturates.
    pub fn nanoseconds(self) -> Option<i64> {
        let exact = || {
            let text = self.unquoted();
            // One pass finds the point too. More digits than these would saturate anyway.
            let (mut whole_us, mut digits) = (0_u64, 0);
            while let Some(digit @ b'0'..=b'9') = text.as_bytes().get(digits).filter(|_| digits < 18) {
                (whole_us, digits) = (whole_us * 10 + u64::from(digit - b'0'), digits + 1);
            }
            let fraction = Some(&text[digits..]).filter(|_| digits > 0)?;
            let fraction = if fraction.is_empty() { fraction } else { fraction.strip_prefix('.')? };
            let digit = |place| fraction.as_bytes().get(place).map_or(0, |digit| i64::from(digit - b'0'));
            fraction.bytes().all(|byte| byte.is_ascii_digit()).then_some(())?;
            let fraction_ns = digit(0) * 100 + digit(1) * 10 + digit(2) + i64::from(digit(3) >= 5);
            i64::try_from(whole_us).ok()?.checked_mul(1000)?.checked_add(fraction_ns)
        };
        exact().or_else(|| Some((self.float()? * 1000.0).round() as i64))
    }

    pub fn parsed<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.non_null()?.0).ok()
    }
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Numbers the fields of a struct, so that a key that recurs need only be looked up once.
pub(super) trait Object<'a> {
    fn place_of(key: &str) -> u8;

    /// Returns `None` for a field that is unknown, or is an object.
    fn raw_at(&mut self, place: u8) -> Option<&mut Raw<'a>>;
}

/// Defines a struct of JSON fields. Unlike serde's derive, it lets a key appear twice, as Kineto's keys can.
macro_rules! object {
    ($name:ident, $expected:literal { $($field:ident: $type:ident = $key:pat,)* }) => {
        #[derive(Default)]
        pub struct $name<'a> { $(pub $field: $type<'a>,)* }

        const _: () = {
            #[allow(non_camel_case_types)]
            enum Place { $($field,)* Other }

            impl<'a> Object<'a> for $name<'a> {
                #[inline]
                fn place_of(key: &str) -> u8 {
                    (match key { $($key => Place::$field,)* _ => Place::Other }) as u8
                }

                #[inline(always)]
                fn raw_at(&mut self, place: u8) -> Option<&mut Raw<'a>> {
                    $(if place == Place::$field as u8 { return self.$field.as_raw(); })*
                    None
                }
            }
        };

        impl<'de> Deserialize<'de> for $name<'de> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Fields;
                impl<'de> Visitor<'de> for Fields {
                    type Value = $name<'de>;

                    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                        formatter.write_str($expected)
                    }

                    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
                        Ok($name::default())
                    }

                    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                        let mut object = $name::default();
                        while let Some(Key(key)) = map.next_key()? {
                            match &*key {
                                $($key => object.$field = map.next_value()?,)*
                                _ => _ = map.next_value::<IgnoredAny>()?,
                            }
                        }
                        Ok(object)
                    }
                }
                deserializer.deserialize_any(Fields)
            }
        }
    };
}

object!(Event, "an event" {
    phase: Raw = "ph",
    category: Raw = "cat",
    name: Raw = "name",
    pid: Raw = "pid",
    tid: Raw = "tid",
    start: Raw = "ts",
    duration: Raw = "dur",
    id: Raw = "id",
    arguments: Arguments = "args",
});

object!(Arguments, "an event's arguments" {
    name: Raw = "name",
    correlation: Raw = "correlation",
    id: Raw = "id",
    external_id: Raw = "External id",
    sequence_number: Raw = "Sequence number",
    forward_thread: Raw = "Fwd thread id",
    input_shapes: Raw = "Input Dims" | "Input dims",
    input_types: Raw = "Input type",
    input_strides: Raw = "Input Strides",
    input_values: Raw = "Concrete Inputs",
    call_stack: Raw = "Call stack",
    device: Raw = "device",
    stream: Raw = "stream",
    bytes: Raw = "bytes" | "Bytes" | "data size(Byte)" | "size(B)" | "size",
    grid: Raw = "grid",
    block: Raw = "block",
    registers: Raw = "registers per thread",
    shared_memory: Raw = "shared memory",
    blocks_per_multiprocessor: Raw = "blocks per SM",
    occupancy_percent: Raw = "est. achieved occupancy %",
    device_type: Raw = "Device Type",
    device_index: Raw = "Device Id",
    address: Raw = "Addr",
    allocated: Raw = "Total Allocated",
    reserved: Raw = "Total Reserved",
    collective: Raw = "Collective name",
    group: Raw = "Process Group Name",
    elements: Raw = "In msg nelems" | "count",
    element_type: Raw = "dtype" | "data_type",
    // The next nine are Ascend's.
    queue_entry: Raw = "correlation_id",
    connection: Raw = "connection_id",
    api_level: Raw = "level",
    task_type: Raw = "Task Type",
    task_id: Raw = "Task Id",
    algorithm: Raw = "alg_type",
    direction: Raw = "memcpy direction" | "operation" | "direction",
    range_kind: Raw = "event_type",
    labels: Raw = "labels",
    // Only our own exports have these three.
    input_details: Raw = "input details",
    kernel: Raw = "kernel",
    // Only our own exports have these two.
    nested_ns: Raw = "nested ns",
    waits: Raw = "waits",
});

impl<'a> Arguments<'a> {
    fn as_raw(&mut self) -> Option<&mut Raw<'a>> {
        None
    }
}

object!(DeviceProperties, "a device's properties" {
    id: Raw = "id",
    name: Raw = "name",
    major: Raw = "computeMajor",
    minor: Raw = "computeMinor",
    memory: Raw = "totalGlobalMem",
    multiprocessors: Raw = "numSms",
    warp_threads: Raw = "warpSize",
    threads: Raw = "maxThreadsPerMultiprocessor",
    blocks: Raw = "maxBlocksPerMultiProcessor",
    registers: Raw = "regsPerMultiprocessor",
    shared_memory: Raw = "sharedMemPerMultiprocessor" | "maxSharedMemoryPerMultiProcessor",
});

object!(DistributedInfo, "a process's place in its job" {
    rank: Raw = "rank",
    world_size: Raw = "world_size",
});
