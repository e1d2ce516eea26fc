//! The attribute's expressions, as the first statements of the handler.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Expr;
use syn::spanned::Spanned;

use crate::handler::Handler;
use crate::policy::{Policy, Scope, Time};

/// The user's body. The expressions become its first statements, where they can borrow the
/// arguments; it then waits at the gate until the claim is decided.
pub fn gated_body(policy: &Policy, handler: &Handler, gate: &Ident) -> TokenStream {
    let (private, values, evaluations, body) = (policy.private(), values(), evaluations(policy), &handler.body);
    let evaluated = quote! {
        let mut #values = <#private::Values as ::core::default::Default>::default();
        #(#evaluations)*
        ::core::result::Result::Ok(#values)
    };
    let evaluated = if evaluations.is_empty() {
        quote!(::core::result::Result::Ok(::core::default::Default::default()))
    } else if handler.returns_result() {
        // `?` converts to the handler's own error type, as it does in the body.
        quote!({ #evaluated })
    } else {
        quote!(async { #evaluated }.await)
    };
    // Braces that count as generated draw no `unused_braces` warning.
    let mut block = Group::new(Delimiter::Brace, body.stream());
    block.set_span(body.span().resolved_at(Span::mixed_site()));
    quote!({ #gate.pass(#evaluated).await; #block })
}

pub fn are_needed(policy: &Policy) -> bool {
    !evaluations(policy).is_empty()
}

fn values() -> Ident {
    Ident::new("idempotent_values", Span::mixed_site())
}

/// One statement for each value, spanned so that a failed bound underlines the user's expression.
fn evaluations(policy: &Policy) -> Vec<TokenStream> {
    let scope = match &policy.scope {
        Some(Scope::Parts(parts)) => parts.as_slice(),
        _ => &[],
    };
    let options: [(&str, &[Expr]); 10] = [
        ("scope", scope),
        ("key", policy.key.as_deref().unwrap_or_default()),
        ("lock", policy.lock.as_deref().unwrap_or_default()),
        ("fingerprint", policy.fingerprint.as_slice()),
        ("fingerprint_also", policy.fingerprint_also.as_slice()),
        ("note", policy.note.as_slice()),
        ("ttl", expression_of(&policy.ttl)),
        ("lease", expression_of(&policy.lease)),
        ("wait", expression_of(&policy.wait)),
        ("timeout", expression_of(&policy.timeout)),
    ];
    let statements =
        options.iter().flat_map(|(option, values)| values.iter().map(|value| evaluate(policy, option, value)));
    statements.collect()
}

fn expression_of(time: &Option<Time>) -> &[Expr] {
    match time {
        Some(Time::Expression(expression)) => std::slice::from_ref(expression),
        Some(Time::Fixed(_)) | None => &[],
    }
}

fn evaluate(policy: &Policy, option: &str, value: &Expr) -> TokenStream {
    let (private, values, span) = (policy.private(), values(), value.span().resolved_at(Span::mixed_site()));
    if option != "key" {
        let method = Ident::new(option, span);
        return quote_spanned!(span=> #values.#method(&(#value)););
    }
    // Of a tuple, any value may be the one that is missing, so only a single value can be checked.
    let is_single = policy.key.as_ref().is_some_and(|parts| parts.len() == 1);
    let must_be_optional = is_single && (policy.header.is_some() || policy.required.is_some());
    let method = Ident::new(if must_be_optional { "optional_key" } else { "key" }, span);
    let traits = quote!(use #private::{KeyPart as _, OptionalKeyPart as _};);
    quote_spanned!(span=> { #traits #values.#method((&(#value)).idempotent_key_part()); })
}
