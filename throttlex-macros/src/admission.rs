//! The code that asks the limiter, ahead of the function's body.
//!
//! The user's expressions are evaluated in statements that end before the wait, so that their temporaries
//! neither hold locks meanwhile nor keep the future from being `Send`. Only what a limiter or an attribute is
//! borrowed from lives on.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, Ident, LitStr};

use crate::expand::{code, hidden_at};
use crate::form::{Form, Hold, Source, WaitMode, constant};
use crate::options::{Named, Options, bare};

pub(crate) struct Admission<'a> {
    pub(crate) options: &'a Options,
    pub(crate) form: &'a Form<'a>,
    /// The path of the `throttlex` crate.
    pub(crate) library: &'a TokenStream,
    pub(crate) function: &'a Ident,
    pub(crate) is_async: bool,
}

impl Admission<'_> {
    /// A block that gives the `Permit`, if one is held, or returns from the function. It borrows nothing
    /// once it has ended.
    pub(crate) fn block(&self) -> TokenStream {
        let Self { form, library, .. } = self;
        let (limiter, subject) = match form.source {
            Source::Literal(limits) => (self.own_limiter(limits), self.key()),
            Source::Limiter(limiter) => (given(limiter, &code!(#library::Limiter)), self.key()),
            Source::Policy(policy) => {
                let (limiter, request) = (given(policy, &code!(#library::PolicyLimiter)), self.request());
                (code!(#limiter #request), code!(&__throttle_request))
            }
        };
        let has_attributes = self.options.attrs.is_some() && !matches!(form.source, Source::Policy(_));
        let request = has_attributes.then(|| self.request());
        let attributes = has_attributes.then(|| code!(.attributes(&__throttle_request)));
        let verb = if form.hold == Hold::Nothing { code!(check) } else { code!(acquire) };
        let (costs, wait_mode) = (self.costs(), self.wait_mode());
        let priority = self.options.priority.iter().map(|priority| &priority.value);
        let finish = if self.is_async { code!(await) } else { code!(blocking()) };
        let answer = code!(__throttle_call.#finish);
        let grant = match form.refusal {
            Some(_) => self.or_return(&answer),
            None => code!(#library::__private::admitted(#answer)),
        };
        code!({
            #limiter
            #request
            let __throttle_call =
                __throttle_limiter.#verb(#subject) #attributes #costs #(.priority(#priority))* #wait_mode;
            #grant
        })
    }

    /// The set-up is a function pointer in a static, so it cannot capture the arguments of one call.
    fn own_limiter(&self, limits: &LitStr) -> TokenStream {
        let Self { options, library, function, .. } = self;
        let function = function.unraw().to_string();
        let name = options.name.iter().map(|name| &name.value);
        let store = options.store.iter().map(|store| &store.value);
        let hook = options.on_event.iter().map(|hook| &hook.value);
        let algorithm = options.algorithm.iter().map(|algorithm| &algorithm.value);
        let algorithm_name =
            limits.value().parse().map(|terms| crate::form::algorithms(&terms)).unwrap_or_default();
        let algorithm_name = algorithm_name.into_iter();
        code! {
            static __THROTTLE_LIMITER: #library::__private::FunctionLimiter = #library::__private::FunctionLimiter::new(
                #library::__private::LimiterConfig::new(#limits, #function, || ::core::any::type_name_of_val(&|| ()))
                    #(.name(#name))*
                    #(.store(|__throttle_builder| __throttle_builder.store(#store)))*
                    #(.algorithm(|__throttle_builder| __throttle_builder.algorithm(#algorithm_name, #algorithm)))*
                    #(.hook(|__throttle_builder| __throttle_builder.on_event(#hook)))*
            );
            let mut __throttle_scoped = ::core::option::Option::None;
            let __throttle_limiter = __THROTTLE_LIMITER.limiter(&mut __throttle_scoped);
        }
    }

    fn key(&self) -> TokenStream {
        self.options.key.as_ref().map_or_else(|| code!(()), |key| borrowed(&key.value))
    }

    fn request(&self) -> TokenStream {
        let library = self.library;
        let attrs = self.options.attrs.as_ref().map_or(&[][..], |attrs| &attrs.value);
        let (names, values) =
            (attrs.iter().map(|attr| &attr.name), attrs.iter().map(|attr| borrowed(&attr.value)));
        let local = |(index, attr): (usize, &Named)| {
            format_ident!("__throttle_attr{index}", span = hidden_at(attr.value.span()))
        };
        let locals: Vec<_> = attrs.iter().enumerate().map(local).collect();
        code! {
            #(let #locals = #values;)*
            let __throttle_request = #library::Request::new() #(.with(#names, #locals))*;
        }
    }

    fn costs(&self) -> TokenStream {
        let amount = |cost: &Expr| match constant(cost) {
            Some(cost) => code!(#cost),
            None => {
                let library = self.library;
                self.or_return(&quote_spanned!(hidden_at(cost.span())=> #library::__private::cost(#cost)))
            }
        };
        let own = self.options.cost.iter().map(|cost| amount(&cost.value));
        let named = || self.options.costs.iter().flat_map(|costs| &costs.value);
        let (names, amounts) = (named().map(|cost| &cost.name), named().map(|cost| amount(&cost.value)));
        code!(#(.cost(#own))* #(.cost_of(#names, #amounts))*)
    }

    fn wait_mode(&self) -> TokenStream {
        match self.form.wait_mode {
            WaitMode::None => TokenStream::new(),
            WaitMode::Written(timeout) => {
                let (seconds, nanos) = (timeout.as_secs(), timeout.subsec_nanos());
                code!(.wait_at_most(::core::time::Duration::new(#seconds, #nanos)))
            }
            WaitMode::Computed(timeout) => code!(.wait_at_most(#timeout)),
            WaitMode::Unlimited if self.form.refusal.is_some() => code!(.wait()),
            WaitMode::Unlimited => code!(.wait_unbounded()),
        }
    }

    /// A function that cannot return the denial gets its error at the option that can cause one.
    fn or_return(&self, result: &TokenStream) -> TokenStream {
        let library = self.library;
        let place = self.form.refusal.as_ref().map_or_else(Span::call_site, |(span, _)| *span);
        let library = library.clone().into_iter().map(|mut token| {
            token.set_span(token.span().located_at(place));
            token
        });
        quote_spanned! {hidden_at(place)=>
            match #result {
                ::core::result::Result::Ok(__throttle_value) => __throttle_value,
                ::core::result::Result::Err(__throttle_denied) => {
                    return #(#library)*::__private::refuse(__throttle_denied);
                }
            }
        }
    }
}

/// The type makes `Arc`, `LazyLock` and references dereference.
fn given(limiter: &Expr, kind: &TokenStream) -> TokenStream {
    let limiter = borrowed(limiter);
    code!(let __throttle_limiter: &#kind = #limiter;)
}

/// A tuple is borrowed part by part, as making it would move the arguments in it.
fn borrowed(expr: &Expr) -> TokenStream {
    let span = hidden_at(expr.span());
    match bare(expr) {
        Expr::Tuple(tuple) => {
            let parts = tuple.elems.iter().map(borrowed);
            quote_spanned!(span=> (#(#parts,)*))
        }
        _ => quote_spanned!(span=> &(#expr)),
    }
}
