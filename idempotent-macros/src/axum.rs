//! The generated function, as axum takes it. Its one extractor names the user's, because only the
//! router knows the state that they need.

use proc_macro2::{Ident, Span};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;

use crate::expand::{Adapter, Pieces};

pub fn adapter(pieces: &Pieces<'_>) -> Adapter {
    let Pieces { handler, module, call, policy, nested, arguments, gate } = pieces;
    let extractors: Vec<_> = handler.arguments().map(|argument| &argument.ty).collect();
    let (types, names) = (first_and_last(&extractors), first_and_last(arguments));
    let (gate_pattern, gate) = (gate.as_ref().map_or_else(|| quote!(_), Ident::to_token_stream), gate.iter());
    let output = Ident::new("idempotent_output", Span::mixed_site().located_at(nested.span()));
    let respond = quote_spanned!(output.span()=> #module::respond((&#output).idempotent_is_value(), #output));
    Adapter {
        input: quote!(#module::Call<#types>),
        output: quote!(#module::Served<impl ::core::future::Future<Output = #module::Response>>),
        body: quote! {
            #call.serve(#policy, |#gate_pattern, #names| async move {
                use #module::{AnyOutput as _, ResultOutput as _};
                let #output = #nested(#(#gate,)* #(#arguments),*).await;
                #respond
            })
        },
    }
}

/// `(a, b,), c`, because only the last may take the body.
fn first_and_last(items: &[impl ToTokens]) -> impl ToTokens {
    match items.split_last() {
        Some((last, first)) => quote!((#(#first,)*), #last),
        None => quote!((), ()),
    }
}
