//! Turns the route table into a router, a description and the client's methods.

use std::pin::Pin;
use std::sync::LazyLock;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use axum::{Extension, Router};
use hyper::service::Service;
use hyper::{StatusCode, header};
use hyper_util::service::TowerToHyperService;
use towline_connector::{Rejection, RejectionKind};
use towline_net::http::server::{self, HttpRejection};

use crate::call::{Access, Call};
use crate::openapi::Operation;
use crate::wire::{Received, other_version};

type Answering = Pin<Box<dyn Future<Output = Result<server::Response, Rejection>> + Send>>;

/// One entry of the route table.
pub(crate) struct Route {
    pub access: Access,
    pub method: MethodFilter,
    pub operation: Operation,
    pub handler: fn(Call, Received) -> Answering,
}

/// Defines `all()`, which gives the routes, and the client's methods. See `routes.rs` for the syntax.
macro_rules! routes {
    ($call:ident; $(
        #[doc = $summary:literal]
        $access:ident $method:ident $path:literal $(as $name:ident)? ($($place:ident $argument:ident: $type:ty),*)
        -> $answer:ty $(as $content_type:path)? { $($handler:tt)* }
    )*) => {
        pub(crate) fn all() -> Vec<$crate::router::Route> {
            vec![$($crate::router::Route {
                access: $crate::call::Access::$access,
                method: axum::routing::MethodFilter::$method,
                operation: {
                    let operation = $crate::Operation::new(stringify!($method), $path, $summary.trim_start());
                    routes!(@describe $access operation, $answer, $($place $type),*)$(.content_type($content_type))?
                },
                handler: |#[allow(unused_variables, reason = "an answer may be the same on every node")] $call, #[allow(unused_mut, reason = "only taking the body changes it")] mut received| Box::pin(async move {
                    routes!(@check_query received $($place)*);
                    $(let $argument: $type = received.$place()?;)*
                    let answer = { $($handler)* };
                    Ok($crate::wire::Answer::<$answer>::from(answer).response)
                }),
            }),*]
        }

        impl $crate::Client {
            $(routes!(@client $($name)? $summary $method $path ($($place $argument: $type),*) -> $answer);)*
        }
    };

    // Only what the console serves is described, so the socket's types need no schema.
    (@describe Socket $operation:ident, $($rest:tt)*) => { $operation };
    (@describe $access:ident $operation:ident, $answer:ty, $($place:ident $type:ty),*) => {{
        $(let $operation = routes!(@describe_argument $operation $place $type);)*
        let operation = $operation.answer::<$answer>();
        if $crate::call::Access::$access == $crate::call::Access::Public { operation.public() } else { operation }
    }};
    (@describe_argument $operation:ident query $type:ty) => { $operation.query::<$type>() };
    (@describe_argument $operation:ident $place:ident $type:ty) => { $operation };

    // A call that takes no query rejects one, since its caller expects an option to have some effect.
    (@check_query $received:ident) => { $received.query::<$crate::wire::NoQuery>()? };
    (@check_query $received:ident query $($rest:ident)*) => {};
    (@check_query $received:ident $place:ident $($rest:ident)*) => { routes!(@check_query $received $($rest)*) };

    (@client $name:ident $summary:literal $method:ident $path:literal ($($place:ident $argument:ident: $type:ty),*) -> $answer:ty) => {
        #[doc = $summary]
        pub async fn $name(&mut self, $($argument: impl Into<$type>),*) -> Result<$answer, $crate::ClientError> {
            let request = $crate::wire::Outgoing::new(hyper::Method::$method, $path);
            self.exchange(request$(.$place(Into::<$type>::into($argument))?)*.finish()?).await
        }
    };
    (@client $summary:literal $($rest:tt)*) => {};
}

pub(crate) use routes;

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    let mut router = Router::new();
    for Route { access, method, operation, handler } in crate::routes::all() {
        let serve = move |Extension(call), request| serve(access, handler, call, request);
        let mut methods = on(method, serve);
        if method == MethodFilter::GET {
            // axum would answer HEAD by running the call, which could put a download in the audit log.
            methods = methods.head(no_such_call);
        }
        router = router.route(operation.path, methods);
    }
    router.fallback(no_such_call).method_not_allowed_fallback(no_such_call)
});

impl Route {
    /// The route's description, if the console serves it.
    pub fn console_operation(&self) -> Option<&Operation> {
        (self.access <= Access::Console).then_some(&self.operation)
    }
}

/// Answers a request, whichever way it has come.
pub(crate) async fn answer(call: Call, mut request: Request<Body>) -> Response {
    request.extensions_mut().insert(call);
    let Ok(mut response) = TowerToHyperService::new(ROUTER.clone()).call(request).await;
    // axum lists a path's methods when another is used, but here that is a 404 like any other unknown call.
    response.headers_mut().remove(header::ALLOW);
    response
}

async fn serve(
    access: Access,
    handler: fn(Call, Received) -> Answering,
    call: Call,
    request: Request,
) -> Response {
    if call.caller.access < access {
        if access == Access::Socket {
            return no_such_call(Extension(call)).await;
        }
        if call.caller.access == Access::Viewer {
            let message = "this token is read-only";
            return HttpRejection::new(StatusCode::FORBIDDEN, message).render().into_response();
        }
        let message = "this needs `Authorization: Bearer` and the console's token";
        return HttpRejection::new(StatusCode::UNAUTHORIZED, message).render().into_response();
    }
    let answer = async {
        let received = Received::read(request, call.caller.access).await?;
        // The handler has a task of its own, so that an action is finished and audited even if its caller goes.
        tokio::spawn(handler(call, received)).await.map_err(Rejection::unavailable)?
    };
    answer.await.unwrap_or_else(|rejection| HttpRejection::from(rejection).render()).into_response()
}

async fn no_such_call(Extension(call): Extension<Call>) -> Response {
    let rejection = if call.caller.access == Access::Socket {
        other_version()
    } else {
        Rejection::new(RejectionKind::Unknown, "there is no such call; /openapi.json lists them")
    };
    HttpRejection::from(rejection).render().into_response()
}
