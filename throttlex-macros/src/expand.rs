//! Puts the admission ahead of the function's body, and the outcome after it.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::{Block, Error, Expr, Ident, ItemFn, Result, Stmt, Type};

use crate::admission::Admission;
use crate::arguments::Arguments;
use crate::body::Body;
use crate::form::{Form, Hold};
use crate::options::Options;

/// As `quote!`, with variables that the user's code cannot see or shadow.
macro_rules! code {
    ($($tokens:tt)*) => { quote::quote_spanned!(proc_macro2::Span::mixed_site()=> $($tokens)*) };
}
pub(crate) use code;

/// Types that are plainly no `Result`, and so get the macro's own message. The compiler judges the rest.
const PLAIN: &[&str] = &[
    "bool", "char", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16", "u32", "u64",
    "u128", "usize", "Box", "Option", "String", "Vec",
];

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let misplaced =
        |error: Error| Error::new(error.span(), "`#[throttle]` goes on a function that has a body");
    let mut function: ItemFn = syn::parse2(item).map_err(misplaced)?;
    let name = function.sig.ident.clone();
    let arguments = Arguments::of(&mut function.sig);
    let body = Body::of(&mut function)?;
    let options: Options = syn::parse2(with_receiver(options, body.receiver.as_ref()))?;
    arguments.check_unquoted(&options)?;
    let form = Form::of(&options, &name)?;
    check_output(&options, &form, &body.output)?;

    let library = library(&options);
    let (options, form, library) = (&options, &form, &library);
    let admission = Admission { options, form, library, function: &name, is_async: body.is_async }.block();
    let written = nested(body.block);
    let name = options.permit.iter().map(|permit| &permit.value);
    let hold = code!(let __throttle_permit = #admission; #(let #name = &__throttle_permit;)*);
    let throttled = match form.hold {
        Hold::Nothing => code!(let _ = #admission; #written),
        Hold::Outcome if !matches!(body.output, Type::Never(_)) => {
            let (run, failed) = (run(&body, library), failed(options, &body.output, library));
            // The compiler overlooks that a captured argument's `Drop` reads what was assigned to it.
            let lenience = (!body.mutable.is_empty()).then(|| code!(#[allow(unused_assignments)]));
            code! {
                #hold
                #lenience
                let __throttle_output = #run;
                if #failed { __throttle_permit.fail() } else { __throttle_permit.succeed() }
                __throttle_output
            }
        }
        Hold::Permit | Hold::Outcome => code!(#hold #written),
    };
    body.block.stmts = vec![Stmt::Expr(Expr::Verbatim(throttled), None)];
    Ok(function.into_token_stream())
}

/// A span that errors show at `place`, and that lints and names treat as the macro's own.
pub(crate) fn hidden_at(place: Span) -> Span {
    Span::mixed_site().located_at(place)
}

fn check_output(options: &Options, form: &Form<'_>, output: &Type) -> Result<()> {
    match (&form.refusal, &options.failure) {
        _ if may_be_result(output) => Ok(()),
        (Some((span, cause)), _) => {
            let help = "return a `Result` whose error implements `From<throttlex::Denied>`";
            Err(Error::new(*span, format!("{cause}, but the function cannot return an error\nhelp: {help}")))
        }
        (None, Some(failure)) => Err(failure.error("`failure` needs a function that returns a `Result`")),
        (None, None) => Ok(()),
    }
}

fn may_be_result(output: &Type) -> bool {
    match output {
        Type::Path(named) => {
            !PLAIN.iter().any(|plain| named.path.segments.iter().all(|part| part.ident == plain))
        }
        Type::Array(_) | Type::Never(_) | Type::Reference(_) | Type::Tuple(_) => false,
        _ => true,
    }
}

fn library(options: &Options) -> TokenStream {
    if let Some(path) = &options.library {
        return path.value.to_token_stream();
    }
    let name = Ident::new(&crate::dependency::name(), Span::mixed_site());
    code!(::#name)
}

/// In a block of its own, the body's items are out of the options' sight, and still come first. The user's
/// braces keep their edition's order of drops, but around a single expression they would be called unused.
fn nested(block: &Block) -> TokenStream {
    match &block.stmts[..] {
        [only] => code!({ #only }),
        _ => block.to_token_stream(),
    }
}

/// Runs the body so that `?` and `return` end only the body.
///
/// It moves the arguments in, as a borrow of one that is not `Sync` would keep the future from being `Send`.
/// Naming a mutable one moves it whole, or a field that is `Copy` would be changed in a copy. The `return`
/// that never runs gives `?` and coercions their type.
fn run(body: &Body<'_>, library: &TokenStream) -> TokenStream {
    let (written, output) = (nested(body.block), &body.output);
    let whole = body.mutable.iter().map(|(cfgs, name)| code!(#(#cfgs)* let _ = &#name;));
    let block = code!({
        if let ::core::option::Option::Some(__throttle_output) = ::core::option::Option::None::<#output> {
            return __throttle_output;
        }
        #(#whole)*
        #written
    });
    if body.is_async {
        code!(async move #block.await)
    } else {
        code!(#library::__private::once(move || #block))
    }
}

/// Whether the call counts as failed.
fn failed(options: &Options, output: &Type, library: &TokenStream) -> TokenStream {
    match options.failure.as_ref().map(|failure| &failure.value) {
        Some(picks) => quote_spanned! {hidden_at(picks.span())=>
            #library::__private::failed_by(&__throttle_output, #picks)
        },
        None if may_be_result(output) => code!(({
            use #library::__private::Succeeds as _;
            #library::__private::Output(&__throttle_output).failed()
        })),
        None => code!(false),
    }
}

/// Gives `self` in the options the name that it has in the body. A path such as `self::KEY` stays.
fn with_receiver(options: TokenStream, receiver: Option<&Ident>) -> TokenStream {
    let Some(name) = receiver else { return options };
    let mut tokens = options.into_iter().peekable();
    let next = || {
        let token = tokens.next()?;
        let starts_path = matches!(tokens.peek(), Some(TokenTree::Punct(next)) if next.as_char() == ':');
        Some(match token {
            TokenTree::Ident(word) if word == "self" && !starts_path => {
                Ident::new(&name.to_string(), name.span().located_at(word.span())).into()
            }
            TokenTree::Group(group) => {
                let mut renamed = Group::new(group.delimiter(), with_receiver(group.stream(), receiver));
                renamed.set_span(group.span());
                TokenTree::Group(renamed)
            }
            other => other,
        })
    };
    std::iter::from_fn(next).collect()
}
