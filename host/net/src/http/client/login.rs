//! Sends a request with its login: a password, an OAuth2 token or SAP's CSRF token.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, StatusCode};
use towline_connector::{Failure, FailureKind};

use super::Session;
use super::answer::Answer;
use super::connection::BodyNeeded;
use super::csrf::{CSRF_TOKEN, Csrf};

impl Session {
    /// Sends a request. If a token has ended, it fetches another and sends the request once more.
    pub(super) async fn ask(
        &mut self,
        request: Request<Full<Bytes>>,
        needed: BodyNeeded,
    ) -> Result<Answer, Failure> {
        let template = self.template.clone();
        let Some(csrf) = &template.csrf else { return self.ask_logged_in(request, needed).await };
        let mut stale = None;
        loop {
            let token = self.csrf_token(csrf, stale.as_ref()).await?;
            let mut attempt = request.clone();
            attempt.headers_mut().insert(CSRF_TOKEN, token.clone());
            csrf.add_cookies(attempt.headers_mut());
            let mut answer = self.ask_logged_in(attempt, needed).await?;
            answer.secrets.extend(token.to_str().map(Into::into));
            answer.secrets.extend(csrf.cookies.lock().values().cloned());
            if !Csrf::is_required(&answer) || stale.replace(token).is_some() {
                csrf.keep_cookies(&answer);
                return Ok(answer);
            }
        }
    }

    /// Gives the shared CSRF token, or fetches one if there is none but the `stale` one.
    pub(super) async fn csrf_token(
        &mut self,
        csrf: &Csrf,
        stale: Option<&HeaderValue>,
    ) -> Result<HeaderValue, Failure> {
        let mut slot = csrf.token.lock().await;
        slot.value.take_if(|token| Some(&*token) == stale);
        match &slot.value {
            Some(token) => Ok(token.clone()),
            None => slot.fill(self.fetch_csrf_token(csrf)).await.cloned(),
        }
    }

    async fn fetch_csrf_token(&mut self, csrf: &Csrf) -> Result<HeaderValue, Failure> {
        let mut request = self.empty_request(Method::GET, csrf.uri.clone());
        request.headers_mut().insert(CSRF_TOKEN, HeaderValue::from_static("Fetch"));
        let answer = self.ask_logged_in(request, BodyNeeded::Start).await.map_err(Failure::before_sending)?;
        csrf.cookies.lock().clear();
        csrf.keep_cookies(&answer);
        // SAP gives a token even where it takes no GET.
        if let Some(token) = answer.headers.get(CSRF_TOKEN).filter(|_| !Csrf::is_required(&answer)) {
            return Ok(token.clone());
        }
        let failure = match answer.outcome(&self.template.secrets) {
            Err(failure) if failure.is_bad_login || failure.kind == FailureKind::NotNow => {
                failure.before_sending()
            }
            Ok(_) | Err(_) => Failure::new(FailureKind::Misconfigured, format!("HTTP {}", answer.status))
                .hint("the server gives no X-CSRF-Token at this path; see `csrf.path`"),
        };
        Err(Failure { message: format!("fetching a CSRF token: {}", failure.message), ..failure })
    }

    async fn ask_logged_in(
        &mut self,
        request: Request<Full<Bytes>>,
        needed: BodyNeeded,
    ) -> Result<Answer, Failure> {
        let template = self.template.clone();
        let Some(tokens) = &template.tokens else { return self.ask_sparingly(request, needed).await };
        let mut is_repeat = false;
        loop {
            let token = tokens.get().await?;
            let mut attempt = request.clone();
            let login = HeaderValue::try_from(format!("Bearer {}", token.text));
            attempt.headers_mut().extend(login.map(|login| (header::AUTHORIZATION, login)));
            let mut answer = self.connection.request(attempt, needed).await?;
            answer.secrets.push(token.text.to_string());
            if answer.status != StatusCode::UNAUTHORIZED || std::mem::replace(&mut is_repeat, true) {
                return Ok(answer);
            }
            tokens.discard(&token).await;
        }
    }

    /// Until a password has been accepted, one session at a time may try it, since failed logins can lock an account.
    async fn ask_sparingly(
        &mut self,
        request: Request<Full<Bytes>>,
        needed: BodyNeeded,
    ) -> Result<Answer, Failure> {
        let template = self.template.clone();
        let Some(accepted) = &template.password_accepted else {
            return self.connection.request(request, needed).await;
        };
        let turn = Some(accepted.lock().await).filter(|slot| slot.value.is_none());
        turn.as_ref().map_or(Ok(()), |slot| slot.check())?;
        let answer = self.connection.request(request, needed).await?;
        let is_turned_down = matches!(answer.status.as_u16(), 401 | 407);
        let mut slot = match turn {
            Some(slot) => slot,
            None if is_turned_down => accepted.lock().await,
            None => return Ok(answer),
        };
        slot.value = (!is_turned_down).then_some(());
        if is_turned_down && let Err(failure) = answer.outcome(&template.secrets) {
            slot.fail(&failure);
        }
        Ok(answer)
    }
}
