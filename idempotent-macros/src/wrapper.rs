//! Handlers that apistos or paperclip have rewritten.
//!
//! Both turn `async fn .. -> T` into `fn .. -> impl Future<Output = T> + Documented`, whose body ends
//! in `ResponseWrapper { future, documentation }`. The same wrapper around our future keeps the documentation.

use proc_macro2::{Group, TokenStream};
use quote::{ToTokens, quote};
use syn::{Block, Expr, ExprStruct, ReturnType, Signature, Stmt, Type, TypeParamBound};

#[derive(Clone)]
pub struct Wrapper {
    documented: TypeParamBound,
    literal: ExprStruct,
}

impl Wrapper {
    pub fn find(signature: &Signature, body: &Group) -> Option<Self> {
        let ReturnType::Type(_, output) = &signature.output else { return None };
        let (None, Type::ImplTrait(output)) = (signature.asyncness, &**output) else { return None };
        let Stmt::Expr(Expr::Struct(literal), None) = syn::parse2::<Block>(body.to_token_stream()).ok()?.stmts.pop()?
        else {
            return None;
        };
        let is_wrapper = literal.path.segments.last()?.ident == "ResponseWrapper" && literal.fields.len() == 2;
        is_wrapper.then_some(Self { documented: output.bounds.last()?.clone(), literal })
    }

    pub fn output(&self, response: &TokenStream) -> TokenStream {
        let documented = &self.documented;
        quote!(impl ::core::future::Future<Output = #response> + #documented)
    }

    pub fn around(&self, future: TokenStream) -> TokenStream {
        let ExprStruct { path, fields, .. } = &self.literal;
        let (name, documentation) = (&fields[0].member, &fields[1]);
        quote!(#path { #name: #future, #documentation })
    }
}
