//! The `#[test]` of `tests/suite`, which has a runner of its own.

use proc_macro::TokenStream;

/// Keeps the function as it is, and passes its name and the attribute's arguments to the runner's `register!`.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, function: TokenStream) -> TokenStream {
    let name = function.clone().into_iter().skip_while(|token| token.to_string() != "fn").nth(1);
    let registration = format!("crate::runner::register!({}; {arguments});", name.expect("a test is a function"));
    registration.parse::<TokenStream>().unwrap().into_iter().chain(function).collect()
}
