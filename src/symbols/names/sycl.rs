//! Shortens the demangled names of SYCL programs, which spell out the types of everything around a lambda.

pub const NAMESPACE: &str = "sycl::_V1::";
const DETAIL: &str = "sycl::_V1::detail::";
const ANONYMOUS: &str = "(anonymous namespace)";
const LAMBDA: &str = "{lambda";
const COMMAND_GROUP: &str = "{lambda(sycl::_V1::handler&)";
/// SYCL launches one of these instead of a kernel whose range it has rounded up. Its last argument is that kernel.
const ROUNDING_WRAPPERS: [&str; 3] = ["__pf_kernel_wrapper<", "RoundedRangeKernel<", "RoundedRangeKernelWithKH<"];
/// Template arguments are parsed recursively, so the depth that an untrusted name can ask for is limited.
const MAX_NESTING: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Length {
    Short,
    /// The name keeps the parameters of functions and lambdas, which tell overloads apart.
    Full,
}

/// Shortens a function's name. SYCL's own lose their template arguments, so each is one frame for all kernels.
pub fn function(name: &str) -> String {
    let scopes = scopes(name).into_iter();
    let arguments_depth = if name.starts_with(NAMESPACE) { 0 } else { MAX_NESTING };
    scopes.map(|scope| short_scope(scope, arguments_depth)).collect::<Vec<_>>().join("::")
}

/// Returns a kernel's name, given the name of the class that stands for it.
pub fn kernel(class: &str, length: Length) -> String {
    let unwrapped = std::iter::successors(Some(class), |class| wrapped_for_rounding(class));
    let class = unwrapped.take(MAX_NESTING).last().unwrap_or(class);
    let is_reduction = class.starts_with(DETAIL) && class.contains("eduction");
    let reduced = is_reduction.then(|| users_argument(class, MAX_NESTING)).flatten();
    let name = match length {
        Length::Short => short_type(reduced.unwrap_or(class), MAX_NESTING),
        Length::Full => reduced.unwrap_or(class).replace(NAMESPACE, "sycl::"),
    };
    if reduced.is_some() { format!("{name} [reduction]") } else { name }
}

fn wrapped_for_rounding(class: &str) -> Option<&str> {
    let name = class.strip_prefix(DETAIL)?;
    ROUNDING_WRAPPERS.iter().any(|wrapper| name.starts_with(wrapper)).then(|| arguments(name).pop()).flatten()
}

/// Returns the first type among the arguments of a SYCL template that is not SYCL's own.
fn users_argument(class: &str, depth: usize) -> Option<&str> {
    let depth = depth.checked_sub(1)?;
    scopes(class).into_iter().flat_map(arguments).find_map(|argument| match argument.strip_prefix(DETAIL) {
        // The arguments of `reduction_impl` are the variable's type and the operation, not the kernel.
        Some(name) if name.starts_with("reduction_impl<") => None,
        Some(_) => users_argument(argument, depth),
        None => (!argument.starts_with(NAMESPACE) && literal(argument).is_none()).then_some(argument),
    })
}

/// Shortens a type's name. A command group holds one kernel, so one of their two names is dropped.
fn short_type(name: &str, depth: usize) -> String {
    let mut scopes = scopes(name);
    if let [.., group, kernel] = scopes[..]
        && group.starts_with(COMMAND_GROUP)
    {
        if !kernel.starts_with(LAMBDA) {
            scopes.remove(scopes.len() - 2);
        } else if kernel.ends_with("#1}") {
            scopes.pop();
        }
    }
    let last = scopes.len().saturating_sub(1);
    let short = |(index, scope): (usize, &str)| {
        let suffix = if index == last { after_name(scope) } else { "" };
        short_scope(scope, depth) + suffix
    };
    scopes.into_iter().enumerate().map(short).collect::<Vec<_>>().join("::")
}

/// Returns a scope without parameters and qualifiers, and with template arguments only down to `depth`.
fn short_scope(scope: &str, depth: usize) -> String {
    if scope.starts_with(LAMBDA) {
        let number = scope.rsplit_once('#').and_then(|(_, rest)| rest.split('}').next());
        return format!("{LAMBDA}#{}}}", number.unwrap_or_default());
    }
    let name_end = outside_brackets(scope).find(|&(_, c)| matches!(c, '<' | '(')).map_or(scope.len(), |(at, _)| at);
    let name = scope[..name_end].trim_end();
    let name = if name.starts_with("operator") { name.trim_end_matches(" const") } else { name };
    if depth == 0 || !scope[name_end..].starts_with('<') {
        return name.into();
    }
    let short = |argument| literal(argument).map_or_else(|| short_type(argument, depth - 1), str::to_owned);
    format!("{name}<{}>", arguments(scope).into_iter().map(short).collect::<Vec<_>>().join(", "))
}

/// Returns the suffix that makes a pointer or function type of a name: the ` const*` of `vec<int> const*`.
fn after_name(scope: &str) -> &str {
    match outside_brackets(scope).find(|&(_, c)| matches!(c, '<' | '(' | '{')) {
        Some((start, '(')) => &scope[start..],
        Some((start, _)) => outside_brackets(scope).find(|&(at, _)| at > start).map_or("", |(at, _)| &scope[at..]),
        None => "",
    }
}

/// Returns the value of a non-type argument, without its cast: the 4 of `(unsigned char)4`.
fn literal(argument: &str) -> Option<&str> {
    let value = if argument.starts_with('(') { argument.rsplit(')').next()? } else { argument };
    (value.starts_with(|c: char| c.is_ascii_digit() || c == '-') || matches!(value, "true" | "false")).then_some(value)
}

/// Splits a name at `::`, and drops the scopes that the compiler or an inline namespace added.
fn scopes(name: &str) -> Vec<&str> {
    let mut scopes = split(name, "::");
    scopes.dedup_by(|scope, outer| outer.starts_with(LAMBDA) && scope.starts_with("operator()"));
    scopes.retain(|&scope| scope != "_V1" && scope != ANONYMOUS);
    scopes
}

fn arguments(scope: &str) -> Vec<&str> {
    let mut rest = outside_brackets(scope).skip_while(|&(_, c)| !matches!(c, '<' | '(' | '{'));
    let Some((start, '<')) = rest.next() else { return Vec::new() };
    let list = &scope[start + 1..rest.next().map_or(scope.len(), |(end, _)| end)];
    let arguments = split(list.strip_suffix('>').unwrap_or(list), ",").into_iter().map(str::trim);
    arguments.filter(|argument| !argument.is_empty()).collect()
}

fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (at, _) in outside_brackets(text) {
        if at >= start && text[at..].starts_with(separator) {
            parts.push(&text[start..at]);
            start = at + separator.len();
        }
    }
    parts.push(&text[start..]);
    parts
}

/// Returns the characters outside all brackets, including the opening brackets. An operator's sign is left out.
fn outside_brackets(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut depth, mut sign_end) = (0_usize, 0);
    text.char_indices().filter(move |&(at, c)| {
        let ends_word = |word| text[..at].strip_suffix(word).is_some_and(|before| !before.ends_with(is_in_word));
        if ends_word("operator") {
            let signs = ["()", "<=>", "<<", ">>", "->", "<", ">", ","];
            sign_end = at + signs.iter().find(|&sign| text[at..].starts_with(sign)).map_or(0, |sign| sign.len());
        }
        let is_outside = depth == 0 && at >= sign_end;
        match c {
            '<' | '(' | '{' if at >= sign_end => depth += 1,
            '>' | ')' | '}' if at >= sign_end => depth = depth.saturating_sub(1),
            _ => {}
        }
        is_outside
    })
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn spelt_out(name: &str) -> String {
        name.replace("sycl::", NAMESPACE)
    }

    #[test]
    fn a_kernel_keeps_what_its_author_wrote() {
        let group = "run(sycl::queue&)::{lambda(sycl::handler&)#2}::operator()(sycl::handler&) const";
        for (class, name) in [
            (&*format!("{group}::Tiled"), "run::Tiled"),
            (&format!("{group}::{{lambda(auto:1)#1}}"), "run::{lambda#2}"),
            (&format!("{group}::{{lambda(auto:1)#2}}"), "run::{lambda#2}::{lambda#2}"),
            ("(anonymous namespace)::Net::operator()(int) const::Step", "Net::operator()::Step"),
            ("operator<<(Log&, int)::{lambda()#1}", "operator<<::{lambda#1}"),
            ("my_operator<int>::Add", "my_operator<int>::Add"),
            ("Copy<sycl::vec<int, 2> const*, (unsigned char)4, Tag<> >", "Copy<sycl::vec<int, 2> const*, 4, Tag<>>"),
            ("Map<f(int)::{lambda(int)#3}&, (anonymous namespace)::Op, -1>", "Map<f::{lambda#3}&, Op, -1>"),
            ("sycl::detail::RoundedRangeKernelWithKH<sycl::item<1, true>, 1, Scale<float> >", "Scale<float>"),
            ("sycl::detail::reduction::AuxKrn<Sum, (sycl::detail::reduction::strategy)3>", "Sum [reduction]"),
            ("sycl::detail::__usmfill<float>", "sycl::detail::__usmfill<float>"),
        ] {
            assert_eq!(kernel(&spelt_out(class), Length::Short), name);
        }
    }

    #[test]
    fn only_sycls_own_functions_lose_their_arguments() {
        for (full, short) in [
            ("sycl::accessor<float, 2, (sycl::access::mode)1024>::operator[]<2, void>", "sycl::accessor::operator[]"),
            ("sycl::handler::finalize()::$_0::operator() const", "sycl::handler::finalize::$_0::operator()"),
            ("sycl::operator< <int>", "sycl::operator<"),
            ("run<float>(sycl::queue&)::{lambda()#1}::operator() const", "run<float>::{lambda#1}"),
        ] {
            assert_eq!(function(&spelt_out(full)), short);
        }
    }

    proptest! {
        #[test]
        fn any_text_is_a_name(
            name in r"(sycl::_V1::detail::|RoundedRangeKernel|reduction|operator|\{lambda|::|[<>(){},#1 é])*"
        ) {
            prop_assert!(function(&name).len() <= 2 * name.len());
            prop_assert!(kernel(&name, Length::Short).len() <= 2 * name.len());
        }
    }
}
