//! The `#[idempotent]` attribute. Depend on `idempotent-runtime`, which re-exports and documents it.

mod actix;
mod axum;
mod expand;
mod framework;
mod handler;
mod options;
mod policy;
mod values;
mod wrapper;

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::{ToTokens, quote};
use syn::Ident;
use syn::parse::{ParseStream, Parser};

use framework::Framework;
use handler::Handler;
use options::Options;
use policy::Policy;

/// Runs an actix-web handler at most once for each caller and idempotency key.
#[proc_macro_attribute]
pub fn idempotent(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(Framework::Actix, options.into(), item.into())
}

/// Runs an axum handler at most once for each caller and idempotency key.
#[proc_macro_attribute]
pub fn idempotent_axum(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(Framework::Axum, options.into(), item.into())
}

fn attribute(framework: Framework, options: Tokens, item: Tokens) -> TokenStream {
    or_error(&item, || {
        let handler = Handler::as_written(framework, item.clone())?;
        let policy = Policy::validate(syn::parse2(options.clone())?, &handler)?;
        Ok(if let Some((condition, with, without)) = handler.split_at_cfg() {
            expand::in_either_case(&policy, &condition, [&with, &without], &options)
        } else if handler.may_have_other_macros() {
            expand::postponed(&policy, &handler, &options)
        } else {
            expand::alone(&policy, &handler)
        })
    })
}

/// The attribute once the handler's other attribute macros have had their turn. Before the options
/// come the framework, and the name that its body has for the gate.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn idempotent_last(options: TokenStream, item: TokenStream) -> TokenStream {
    let item = Tokens::from(item);
    or_error(&item, || {
        let (framework, gate, options): (Framework, Ident, Options) =
            (|input: ParseStream<'_>| Ok((input.parse()?, input.parse()?, input.parse()?))).parse(options)?;
        let handler = Handler::as_expanded(framework, item.clone())?;
        Ok(expand::protected(
            &Policy::validate(options, &handler)?,
            &handler,
            handler.body.to_token_stream(),
            Some(&gate),
        ))
    })
}

fn or_error(item: &Tokens, expand: impl FnOnce() -> syn::Result<Tokens>) -> TokenStream {
    let expansion = expand().unwrap_or_else(|error| {
        // The item stays, so that one mistake gives one error and the editor keeps working.
        let error = error.into_compile_error();
        quote!(#error #item)
    });
    expansion.into()
}
