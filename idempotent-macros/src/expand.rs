//! The generated code: a constant policy, the user's function, and one call that joins them.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{GenericParam, Generics, ReturnType, parse_quote};

use crate::framework::Framework;
use crate::handler::Handler;
use crate::policy::{Policy, Scope, Time};
use crate::{actix, axum, values};

/// What a framework's part of the generated function is made from.
pub struct Pieces<'a> {
    pub handler: &'a Handler,
    /// The framework's module in the runtime.
    pub module: TokenStream,
    /// The generated function's one argument.
    pub call: Ident,
    pub policy: TokenStream,
    /// The user's function, placed at its return type so that rustc blames that.
    pub nested: TokenStream,
    /// A name for each of its arguments.
    pub arguments: Vec<Ident>,
    /// A name for the gate, if it takes one before those.
    pub gate: Option<Ident>,
}

/// A framework's part of the generated function.
pub struct Adapter {
    pub input: TokenStream,
    pub output: TokenStream,
    pub body: TokenStream,
}

/// The attribute again, once for each way that a `cfg` on an argument can go.
pub fn in_either_case(
    policy: &Policy,
    condition: &TokenStream,
    cases: [&Handler; 2],
    options: &TokenStream,
) -> TokenStream {
    let private = policy.private();
    let [with, without] = cases.map(|Handler { framework, attributes, visibility, signature, body, .. }| {
        let attribute = format_ident!("idempotent_{}", framework.to_token_stream().to_string());
        quote!(#[#private::#attribute(#options)] #(#attributes)* #visibility #signature #body)
    });
    quote!(#[cfg(all(#condition))] #with #[cfg(not(all(#condition)))] #without)
}

/// Puts the gate at the top of the user's own body, and moves the rest of the attribute below all others.
/// What they add in front of the body, such as an authorisation check, then runs for a replay too, and
/// those that read the signature see the user's own.
pub fn postponed(policy: &Policy, handler: &Handler, options: &TokenStream) -> TokenStream {
    let Handler { framework, attributes, visibility, signature, .. } = handler;
    let (private, gate) = (policy.private(), gate());
    let body = values::gated_body(policy, handler, &gate);
    quote! {
        #(#attributes)*
        #[#private::idempotent_last(#framework #gate #options)]
        #visibility #signature #body
    }
}

/// For a handler that has no other attribute macro. Without expressions, it needs no gate.
pub fn alone(policy: &Policy, handler: &Handler) -> TokenStream {
    if !values::are_needed(policy) {
        return protected(policy, handler, handler.body.to_token_stream(), None);
    }
    protected(policy, handler, values::gated_body(policy, handler, &gate()), Some(&gate()))
}

/// `gate` is the name under which `body` expects its gate, if it passes one.
pub fn protected(policy: &Policy, handler: &Handler, body: TokenStream, gate: Option<&Ident>) -> TokenStream {
    let Handler { framework, attributes, visibility, signature, .. } = handler;
    let (private, constant) = (policy.private(), constant(policy, gate.is_some()));
    let argument = |index| format_ident!("idempotent_argument_{index}", span = Span::mixed_site());
    let pieces = Pieces {
        handler,
        module: quote!(#private::#framework),
        call: Ident::new("idempotent_call", Span::mixed_site()),
        policy: quote!(&const { #constant }),
        nested: nested_path(handler),
        arguments: (0..signature.inputs.len()).map(argument).collect(),
        gate: gate.map(|_| self::gate()),
    };
    let Adapter { input, output, body: served } = match framework {
        Framework::Actix => actix::adapter(&pieces),
        Framework::Axum => axum::adapter(&pieces),
    };
    let (name, call, generics) = (&signature.ident, &pieces.call, all_static(signature.generics.clone()));
    let (bounds, nested_signature) = (&generics.where_clause, nested_signature(&pieces, gate));
    quote! {
        #(#attributes)*
        #visibility fn #name #generics(#call: #input) -> #output #bounds {
            #nested_signature #body
            #served
        }
    }
}

fn nested_path(Handler { signature, .. }: &Handler) -> TokenStream {
    let parameters = signature.generics.params.iter().filter_map(|parameter| match parameter {
        GenericParam::Type(parameter) => Some(&parameter.ident),
        GenericParam::Const(parameter) => Some(&parameter.ident),
        GenericParam::Lifetime(_) => None,
    });
    let mut name = signature.ident.clone();
    if let ReturnType::Type(_, output) = &signature.output {
        name.set_span(name.span().located_at(output.span()));
    }
    quote_spanned!(name.span()=> #name::<#(#parameters),*>)
}

fn nested_signature(Pieces { handler, module, .. }: &Pieces<'_>, gate: Option<&Ident>) -> TokenStream {
    let mut signature = handler.signature.clone();
    let Some(gate) = gate else { return signature.into_token_stream() };
    signature.inputs.insert(0, parse_quote!(#gate: #module::Gate));
    // The gate must not be what takes the user's function past clippy's limit.
    let allowance = (signature.inputs.len() == 8).then(|| quote!(#[allow(clippy::too_many_arguments)]));
    quote!(#allowance #signature)
}

/// Both frameworks take only `'static` handlers. Each bound goes beside the user's own, as clippy wants.
fn all_static(mut generics: Generics) -> Generics {
    let mut unbounded = Vec::new();
    for parameter in generics.type_params_mut() {
        if parameter.bounds.is_empty() {
            unbounded.push(parameter.ident.clone());
        } else {
            parameter.bounds.push(parse_quote!('static));
        }
    }
    for name in unbounded {
        generics.make_where_clause().predicates.push(parse_quote!(#name: 'static));
    }
    generics
}

/// Hygiene does not keep a local name apart from a unit struct, and `#[post]` makes one of each handler.
fn gate() -> Ident {
    Ident::new("idempotent_gate", Span::mixed_site())
}

fn constant(policy: &Policy, passes_gate: bool) -> TokenStream {
    let private = policy.private();
    let [ttl, lease, wait, timeout] =
        [&policy.ttl, &policy.lease, &policy.wait, &policy.timeout].map(|time| match time {
            Some(Time::Fixed(duration)) => {
                let millis = duration.as_millis() as u64;
                quote!(::core::option::Option::Some(::core::time::Duration::from_millis(#millis)))
            }
            Some(Time::Expression(_)) | None => quote!(::core::option::Option::None),
        });
    let scope = |scope: &Scope| match scope {
        Scope::User => quote!(#private::ScopeSource::User),
        Scope::Global => quote!(#private::ScopeSource::Global),
        Scope::Parts(_) => quote!(#private::ScopeSource::Expression),
    };
    let settings = [
        policy.max_request.map(|size| quote!(max_request: #size)),
        policy.max_response.map(|size| quote!(max_response: #size)),
        policy.required.map(|required| quote!(required: #required)),
        policy.rerun.map(|rerun| quote!(rerun: #rerun)),
        policy.header.as_ref().map(|header| quote!(header: ::core::option::Option::Some(#header))),
        policy.namespace.as_ref().map(|namespace| quote!(namespace: #namespace)),
        policy.scope.as_ref().map(scope).map(|scope| quote!(scope: #scope)),
        policy.key.as_ref().map(|_| quote!(derives_key: true)),
        policy.lock.as_ref().map(|_| quote!(locks: true)),
        policy.fingerprint.as_ref().map(|_| quote!(fingerprints_body: false)),
        policy.fingerprint_also.as_ref().map(|_| quote!(adds_to_fingerprint: true)),
        passes_gate.then(|| quote!(passes_gate: true)),
    ];
    let settings = settings.into_iter().flatten();
    let times = quote!(#private::Times { ttl: #ttl, lease: #lease, wait: #wait, timeout: #timeout });
    quote!(#private::Policy { times: #times, #(#settings,)* ..#private::Policy::DEFAULT })
}
