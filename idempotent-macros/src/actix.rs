//! The generated function, as actix-web takes it.

use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use crate::expand::{Adapter, Pieces};

pub fn adapter(pieces: &Pieces<'_>) -> Adapter {
    let Pieces { handler, module, call, policy, nested, arguments, gate } = pieces;
    let extractors: Vec<_> = handler.arguments().map(|argument| &argument.ty).collect();
    // A closure that takes the gate, and gives a handler with the user's own arguments.
    let make = match gate {
        None => quote_spanned!(nested.span()=> |_: #module::Gate| #nested),
        Some(gate) => quote_spanned! {nested.span()=>
            |#gate: #module::Gate| move |#(#arguments: #extractors),*| #nested(::core::clone::Clone::clone(&#gate), #(#arguments),*)
        },
    };
    let served = quote!(#call.serve(#policy, #make));
    let (output, served) = match &handler.wrapper {
        Some(wrapper) => (wrapper.output(&quote!(#module::HttpResponse)), wrapper.around(served)),
        None => (quote!(#module::Served), served),
    };
    // The checks put the error for an argument that is no extractor on that argument.
    let body = quote!(#(let _ = #module::is_extractor::<#extractors>;)* #served);
    Adapter { input: quote!(#module::Call), output, body }
}
