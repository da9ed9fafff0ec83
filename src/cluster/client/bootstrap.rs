//! The credentials of a node that has no client certificate.

use std::path::PathBuf;

use kube::config::{AuthInfo, Cluster};
use secrecy::SecretString;

use crate::Error;
use crate::cluster::credentials::Reader;
use crate::cluster::kubeconfig;

/// What a node files its request with while it has no valid client certificate.
///
/// They also name the cluster, if the node has no kubeconfig yet. They are never written to a file
/// or a log, and `Debug` does not show them.
#[derive(Clone, Debug)]
pub struct Bootstrap(Origin);

#[derive(Clone, Debug)]
enum Origin {
    Kubeconfig(PathBuf),
    Token(SecretString, Option<Box<Cluster>>),
}

impl Bootstrap {
    /// A file such as the kubelet's `--bootstrap-kubeconfig`. It is read each time that it is
    /// needed, so it may be removed after the node has joined, and put back with a new token.
    pub fn kubeconfig(path: impl Into<PathBuf>) -> Self {
        Self(Origin::Kubeconfig(path.into()))
    }

    /// A join token for the API server at this URL, which the CAs in the PEM file `ca_file` verify.
    ///
    /// It fails unless `token` is one token, with or without white space around it.
    pub fn token(
        server: impl Into<String>,
        ca_file: impl Into<PathBuf>,
        token: &str,
    ) -> Result<Self, Error> {
        let cluster = Cluster {
            server: Some(server.into()),
            certificate_authority: Some(ca_file.into().to_string_lossy().into_owned()),
            ..Cluster::default()
        };
        Ok(Self(Origin::Token(parse_token(token)?, Some(Box::new(cluster)))))
    }

    /// A token for the cluster that the node's kubeconfig names.
    #[cfg(feature = "cli")]
    pub(crate) fn token_alone(token: &str) -> Result<Self, Error> {
        Ok(Self(Origin::Token(parse_token(token)?, None)))
    }

    /// The cluster, if they name one, and the user.
    pub(super) fn select(&self, reader: &mut Reader) -> Result<(Option<Cluster>, AuthInfo), Error> {
        match &self.0 {
            Origin::Kubeconfig(path) => {
                let (cluster, user) = kubeconfig::load(std::slice::from_ref(path), None, reader)?;
                Ok((Some(cluster), user))
            }
            Origin::Token(token, cluster) => {
                let user = AuthInfo { token: Some(token.clone()), ..AuthInfo::default() };
                Ok((cluster.as_deref().cloned(), user))
            }
        }
    }
}

/// No message quotes the text, which is likely to hold a token even when it is not one.
fn parse_token(text: &str) -> Result<SecretString, Error> {
    let token = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    // RFC 6750's characters, and the colons of k3s's tokens.
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._~+/=:".contains(c);
    let fault = if token.is_empty() {
        "there is no token"
    } else if token.contains(char::is_whitespace) {
        "there is more than one word"
    } else if !token.chars().all(is_allowed) {
        "there is a quote, or another character that no token has"
    } else {
        return Ok(token.into());
    };
    Err(Error::invalid(format!(
        "{fault}; give the token alone, as `kubeadm token create` prints it"
    )))
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn a_token_is_one_word_and_is_never_shown() {
        for (name, text, expected) in [
            ("as kubeadm prints it", "abc.hidden\n", Ok("abc.hidden")),
            ("as Windows saves it", "\u{feff} abc.hidden\r\n\r\n", Ok("abc.hidden")),
            ("a JSON web token", "a-b.hidden_c.d", Ok("a-b.hidden_c.d")),
            ("nothing", " \n", Err("no token")),
            ("the join command", "kubeadm join --token abc.hidden", Err("more than one word")),
            ("two tokens", "abc.hidden\ndef.hidden", Err("more than one word")),
            ("in quotes", "'abc.hidden'", Err("a quote")),
            ("with an escape", "abc.hidden\x1b[0m", Err("another character")),
        ] {
            match (parse_token(text), expected) {
                (Ok(token), Ok(expected)) => assert_eq!(token.expose_secret(), expected, "{name}"),
                (Err(error), Err(says)) => assert!(error.to_string().contains(says), "{name}"),
                (parsed, _) => panic!("{name}: {parsed:?}"),
            }
            let shown = format!("{:?}", Bootstrap::token("https://a", "ca.crt", text));
            assert!(!shown.contains("hidden"), "{name}: {shown}");
        }
    }
}
