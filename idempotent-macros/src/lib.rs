//! The `#[idempotent]` attribute. Depend on `idempotent-runtime`, which re-exports and documents it.

mod expand;
mod handler;
mod options;
mod policy;

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::quote;

use handler::Handler;
use options::Options;
use policy::Policy;

/// Runs an actix-web handler at most once for each caller and idempotency key.
#[proc_macro_attribute]
pub fn idempotent(options: TokenStream, item: TokenStream) -> TokenStream {
    let options = Tokens::from(options);
    apply(options.clone(), item.into(), |policy, handler| {
        if handler.may_have_other_macros() {
            expand::postponed(policy, handler, &options)
        } else {
            expand::protected(policy, handler)
        }
    })
}

/// The attribute once the handler's other attribute macros have had their turn.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn idempotent_last(options: TokenStream, item: TokenStream) -> TokenStream {
    apply(options.into(), item.into(), expand::protected)
}

fn apply(options: Tokens, item: Tokens, expand: impl FnOnce(&Policy, &Handler) -> Tokens) -> TokenStream {
    let expansion = Handler::parse(item.clone()).and_then(|handler| {
        let policy = Policy::validate(syn::parse2::<Options>(options)?, &handler)?;
        Ok(expand(&policy, &handler))
    });
    expansion
        .unwrap_or_else(|error| {
            // The item stays, so that one mistake gives one error and the editor keeps working.
            let error = error.into_compile_error();
            quote!(#error #item)
        })
        .into()
}
