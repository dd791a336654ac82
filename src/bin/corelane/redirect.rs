//! The plain port of `corelane serve`, which sends clients to https.

use corelane::{Files, Listener, Router, Server, Worker, redirect_to_https};

const LISTENER: &str = "redirect";

#[derive(clap::Args)]
pub struct RedirectArgs {
    /// Also listen here without TLS, and redirect to https
    ///
    /// As in ':80'. The files in DIR/.well-known/acme-challenge are served there, so that an ACME
    /// client can renew the certificate.
    #[arg(long, value_name = "ADDRESS", hide_short_help = true)]
    redirect_http: Option<String>,
    /// The port in those redirects, if clients reach the server by another than its own
    ///
    /// The default is the port of the first address that speaks TLS, or else 443.
    #[arg(long, value_name = "PORT", requires = "redirect_http", hide_short_help = true)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    https_port: Option<u16>,
}

impl RedirectArgs {
    pub fn add_listener(&self, server: Server) -> Server {
        match &self.redirect_http {
            Some(address) => server.listener(Listener::new(LISTENER, address).without_tls()),
            None => server,
        }
    }

    /// `challenges` is the site's whole folder, since that of the challenges may come and go.
    pub fn add_routes(&self, site: Router, challenges: &Files, worker: &Worker) -> Router {
        if self.redirect_http.is_none() {
            return site;
        }
        let redirect = redirect_to_https(self.https_port.or(worker.https_port()).unwrap_or(443));
        let plain = challenges.router().wrap(move |req, reply, next| {
            if is_challenge(req.path()) { next.run(req, reply) } else { redirect(req, reply) }
        });
        site.listener(LISTENER, plain)
    }
}

/// RFC 8555, 8.3. A token is base64url, and people try the folder out with names such as `test.txt`.
fn is_challenge(path: &str) -> bool {
    path.strip_prefix("/.well-known/acme-challenge/").is_some_and(|name| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        !name.is_empty() && !name.starts_with('.') && name.bytes().all(is_plain)
    })
}
