//! Reads a kubeconfig and the files that it names.

use std::path::{Path, PathBuf};

use base64::Engine;
use hyper::Uri;
use kube::config::{AuthInfo, Cluster, ExecConfig, Kubeconfig, KubeconfigError};
use rustls::crypto::CryptoProvider;
use secrecy::ExposeSecret;
use zeroize::Zeroizing;

use crate::certificate::pem::Blocks;
use crate::certificate::{Pair, Trust};
use crate::{Certificate, Error, ErrorKind, crypto, files, text};

/// Where credentials come from. They are read again whenever they may have changed.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// Kubeconfig files, merged as kubectl merges them, and the context to use.
    Files(Vec<PathBuf>, Option<String>),
    /// The pod's ServiceAccount.
    InCluster,
}

/// Everything that a connection needs, as it was at one moment.
pub(crate) struct Credentials {
    pub(crate) server: Uri,
    pub(crate) trust: Option<Trust>,
    pub(crate) client_pair: Option<Pair>,
    pub(super) token: Option<Zeroizing<String>>,
    pub(super) exec: Option<ExecConfig>,
    pub(super) cluster: Cluster,
    pub(super) impersonate: Vec<(&'static str, String)>,
    /// Changes whenever any of the files does.
    pub(super) fingerprint: Vec<[u8; 32]>,
}

impl Credentials {
    /// The node that the client certificate is for, if it is a node's.
    pub(crate) fn node_name(&self) -> Option<&str> {
        self.client_pair.as_ref()?.certificate.common_name()?.strip_prefix(crate::node::USER_PREFIX)
    }

    /// The name that the server is verified by, where that is not its host.
    pub(crate) fn tls_server_name(&self) -> Option<&str> {
        self.cluster.tls_server_name.as_deref().filter(|name| !name.is_empty())
    }
}

impl Source {
    pub(crate) fn file(path: PathBuf) -> Self {
        Self::Files(vec![path], None)
    }

    /// Refuses credentials that are malformed. Those that are not there yet are waited for.
    pub(crate) fn check(&self, provider: &CryptoProvider) -> Result<(), Error> {
        match self.load(provider) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) fn load(&self, provider: &CryptoProvider) -> Result<Credentials, Error> {
        let mut reader = Reader::default();
        match self {
            Self::InCluster => {
                let (cluster, user) = in_cluster()?;
                reader.resolve(cluster, user, provider)
            }
            Self::Files(paths, context) => {
                let merged = reader.merge(paths)?;
                let selected = select(merged, context.as_deref());
                let resolved =
                    selected.and_then(|(cluster, user)| reader.resolve(cluster, user, provider));
                let paths = text::list(paths.iter().map(|path| path.display()));
                resolved.map_err(|error| error.about(format_args!("kubeconfig {paths}")))
            }
        }
    }
}

/// Reads files, and remembers a digest of each.
#[derive(Default)]
struct Reader(Vec<[u8; 32]>);

impl Reader {
    fn read(&mut self, path: &Path) -> Result<Zeroizing<String>, Error> {
        let text = files::read(path)?;
        // Its writer has not filled it yet, or a power loss has emptied it.
        if text.chars().all(|c| c == '\0' || c.is_whitespace()) {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("{} is empty; check the path", path.display()),
            ));
        }
        self.0.push(crypto::sha256(text.as_bytes()));
        Ok(text)
    }

    /// As in kubectl, files that are missing from a list are passed over, unless all are.
    fn merge(&mut self, paths: &[PathBuf]) -> Result<Kubeconfig, Error> {
        let mut merged = Err(Error::invalid("no kubeconfig is named; use --kubeconfig"));
        for path in paths {
            merged = match (merged, self.kubeconfig(path)) {
                (_, Err(error)) if error.kind() != ErrorKind::NotFound => return Err(error),
                (Ok(first), Ok(next)) => {
                    Ok(Kubeconfig::merge(first, next).map_err(|e| malformed(path, &e))?)
                }
                (Ok(first), Err(_)) => Ok(first),
                (Err(_), next) => next,
            };
        }
        merged
    }

    fn kubeconfig(&mut self, path: &Path) -> Result<Kubeconfig, Error> {
        let text = self.read(path).map_err(|error| error.about("kubeconfig"))?;
        let mut config = Kubeconfig::from_yaml(&text).map_err(|error| malformed(path, &error))?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let clusters = config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
        let mut relative = clusters.map(|it| &mut it.certificate_authority).collect::<Vec<_>>();
        for user in config.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
            relative.extend([
                &mut user.client_certificate,
                &mut user.client_key,
                &mut user.token_file,
            ]);
            let command = user.exec.as_mut().map(|exec| &mut exec.command);
            relative
                .extend(command.filter(|it| it.as_ref().is_some_and(|name| name.contains('/'))));
        }
        for file in relative {
            let given = file.take().filter(|name| !name.is_empty());
            *file = given.map(|name| folder.join(name).to_string_lossy().into_owned());
        }
        Ok(config)
    }

    fn resolve(
        &mut self,
        cluster: Cluster,
        user: AuthInfo,
        provider: &CryptoProvider,
    ) -> Result<Credentials, Error> {
        let (data, file) =
            (cluster.certificate_authority_data.as_deref(), &cluster.certificate_authority);
        let trust = self
            .pem("certificate-authority", data, file, |it| Trust::new(it.certificates, provider))?;
        let client_pair = self.client_pair(&user, provider).map_err(|error| {
            // The kubelet replaces a damaged client certificate, and may need us in order to start.
            let are_files = user.client_certificate.is_some() && user.client_key.is_some();
            let is_damaged = are_files && error.kind() == ErrorKind::InvalidInput;
            if is_damaged { Error::new(ErrorKind::NotFound, error) } else { error }
        })?;
        let token = match (&user.token_file, &user.token) {
            (Some(file), _) => {
                Some(self.read(Path::new(file)).map_err(|error| error.about("tokenFile"))?)
            }
            (None, token) => token.as_ref().map(|token| token.expose_secret().to_owned().into()),
        };
        let token = token.filter(|token| !token.trim().is_empty());
        let has_other_means = token.is_some() || client_pair.is_some() || user.exec.is_some();
        if (user.auth_provider.is_some() || user.password.is_some()) && !has_other_means {
            let cause = "auth-provider and passwords are not supported";
            return Err(Error::invalid(format!(
                "{cause}; use a client certificate, a token or an exec plugin"
            )));
        }
        let groups = user.impersonate_groups.into_iter().flatten();
        let impersonate = (user.impersonate.map(|name| ("impersonate-user", name)).into_iter())
            .chain(user.impersonate_uid.map(|uid| ("impersonate-uid", uid)))
            .chain(groups.map(|group| ("impersonate-group", group)));
        Ok(Credentials {
            server: server(&cluster)?,
            trust,
            client_pair,
            token,
            exec: user.exec,
            cluster,
            impersonate: impersonate.filter(|(_, value)| !value.is_empty()).collect(),
            fingerprint: std::mem::take(&mut self.0),
        })
    }

    fn client_pair(
        &mut self,
        user: &AuthInfo,
        provider: &CryptoProvider,
    ) -> Result<Option<Pair>, Error> {
        let (data, file) = (user.client_certificate_data.as_deref(), &user.client_certificate);
        let certificate = self
            .pem("client-certificate", data, file, |it| Certificate::from_chain(it.certificates))?;
        let data = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
        match (certificate, self.pem("client-key", data, &user.client_key, |mut it| it.take_key())?)
        {
            (Some(certificate), Some(key)) => Pair::new(certificate, key, provider)
                .map(Some)
                .map_err(|error| error.about("client-key")),
            (None, None) => Ok(None),
            _ => Err(Error::invalid("set both client-certificate and client-key, or neither")),
        }
    }

    /// Reads the PEM that a kubeconfig gives either as `FIELD-data` or as the path `FIELD`.
    fn pem<T>(
        &mut self,
        field: &str,
        data: Option<&str>,
        file: &Option<String>,
        parse: impl FnOnce(Blocks) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let (text, origin) = match (data.filter(|data| !data.trim().is_empty()), file) {
            (Some(data), _) => (decode(data), format!("{field}-data")),
            (None, Some(file)) => (self.read(Path::new(file)), format!("{field} {file}")),
            (None, None) => return Ok(None),
        };
        let parsed = text.and_then(|text| Blocks::parse(&text)).and_then(parse);
        parsed.map(Some).map_err(|error| match error.kind() {
            ErrorKind::InvalidInput => Error::invalid(format!("{origin}: {error}; replace it")),
            _ => error.about(field),
        })
    }
}

fn select(config: Kubeconfig, context: Option<&str>) -> Result<(Cluster, AuthInfo), Error> {
    let contexts = text::list(config.contexts.iter().map(|named| &named.name));
    let lacks = |what: String| Error::invalid(format!("{what}; the contexts are: {contexts}"));
    let name = context.or(config.current_context.as_deref()).filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| lacks("current-context is not set, so set it".into()))?;
    let context = config.contexts.iter().find(|named| named.name == name);
    let context = context.and_then(|named| named.context.as_ref());
    let context =
        context.ok_or_else(|| lacks(format!("there is no context {}", text::quoted(name))))?;

    let undefined = |kind: &str, name: &str| {
        Error::invalid(format!(
            "its context names {kind} {}; add that under {kind}s",
            text::quoted(name)
        ))
    };
    let cluster = config.clusters.into_iter().find(|named| named.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster);
    let user = match context.user.as_deref().filter(|name| !name.is_empty()) {
        None => None,
        Some(name) => {
            let user = config.auth_infos.into_iter().find(|named| named.name == name);
            user.ok_or_else(|| undefined("user", name))?.auth_info
        }
    };
    Ok((cluster.ok_or_else(|| undefined("cluster", &context.cluster))?, user.unwrap_or_default()))
}

fn server(cluster: &Cluster) -> Result<Uri, Error> {
    let given = cluster.server.as_deref().unwrap_or_default().trim();
    let url = if given.contains("://") { given.to_owned() } else { format!("https://{given}") };
    let is_usable = |url: &Uri| {
        let plain_host = url.authority().is_some_and(|it| !it.as_str().contains('@'));
        plain_host && matches!(url.scheme_str(), Some("https" | "http"))
    };
    // The value is not shown, as a URL can hold a password.
    let usable = url.parse().ok().filter(is_usable);
    usable
        .ok_or_else(|| Error::invalid("the cluster's server is not a URL; write https://HOST:PORT"))
}

fn in_cluster() -> Result<(Cluster, AuthInfo), Error> {
    const MOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
    let variable = |name| {
        let unset = format!("{name} is not set, so this is not a pod; use --kubeconfig");
        std::env::var(name).map_err(|_| Error::invalid(unset))
    };
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let cluster = Cluster {
        server: Some(format!("https://{host}:{port}")),
        certificate_authority: Some(format!("{MOUNT}/ca.crt")),
        ..Cluster::default()
    };
    Ok((cluster, AuthInfo { token_file: Some(format!("{MOUNT}/token")), ..AuthInfo::default() }))
}

/// Base64 as `base64` prints it, in lines.
fn decode(data: &str) -> Result<Zeroizing<String>, Error> {
    let joined = Zeroizing::new(data.split_whitespace().collect::<String>());
    let bytes = base64::engine::general_purpose::STANDARD.decode(&*joined);
    let bytes = Zeroizing::new(bytes.map_err(|_| Error::invalid("it is not base64"))?);
    Ok(files::decode(&bytes))
}

/// The parser's own message quotes the text, which may hold a key, so only its position is kept.
fn malformed(path: &Path, error: &KubeconfigError) -> Error {
    let position = match error {
        KubeconfigError::Parse(error) => error.location(),
        _ => None,
    };
    let position = position.map(|at| format!(" at line {}, column {}", at.line(), at.column()));
    Error::invalid(format!(
        "kubeconfig {} is malformed{}; check it with `kubectl config view --kubeconfig`",
        path.display(),
        position.unwrap_or_default()
    ))
}
