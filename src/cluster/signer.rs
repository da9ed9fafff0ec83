//! certificates.k8s.io/v1 as a [`Signer`]: one call to file a request, and one to watch it.

use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest as Request, CertificateSigningRequestSpec,
};
use kube::api::{ObjectMeta, PostParams};

use super::objects::{Phase, REQUESTS};
use super::{Api, ApiError, Change, Selection, Versioned};
use crate::{Answer, Progress, Signer, SignerError, SigningRequest};

pub(crate) struct CsrSigner(pub(crate) Api);

impl Signer for CsrSigner {
    async fn submit(
        &self,
        request: &SigningRequest,
        progress: &Progress,
    ) -> Result<Answer, SignerError> {
        Ok(self.file(request, progress).await?)
    }

    async fn resume(
        &self,
        request: &SigningRequest,
        progress: &Progress,
    ) -> Result<Answer, SignerError> {
        Ok(self.follow(request, None, progress).await?)
    }
}

impl CsrSigner {
    pub(super) async fn file(
        &self,
        request: &SigningRequest,
        progress: &Progress,
    ) -> Result<Answer, ApiError> {
        let create =
            kube::core::Request::new(REQUESTS).create(&PostParams::default(), manifest(request));
        match self.0.call::<Request>(create).await {
            Ok(filed) => {
                progress.awaiting_approval();
                let version = filed.metadata.resource_version.clone().unwrap_or_default();
                self.follow(request, Some((filed, version)), progress).await
            }
            // An earlier attempt got through, and its reply was lost.
            Err(error) if error.code() == Some(409) => self.follow(request, None, progress).await,
            Err(error) if error.is_about_the_request() => Ok(Answer::Failed(error.to_string())),
            Err(error) => Err(error),
        }
    }

    /// Watches from `known`, an object and the version at which it was so, or else from a list.
    pub(super) async fn follow(
        &self,
        request: &SigningRequest,
        mut known: Option<(Request, String)>,
        progress: &Progress,
    ) -> Result<Answer, ApiError> {
        let selection = Selection::<Request>::new(REQUESTS).named(request.name());
        loop {
            match self.watch(&selection, request, known.take(), progress).await {
                Err(error) if error.is_expired_watch() => tokio::time::sleep(RELIST_PAUSE).await,
                ended => return ended,
            }
        }
    }

    async fn watch(
        &self,
        selection: &Selection<Request>,
        request: &SigningRequest,
        known: Option<(Request, String)>,
        progress: &Progress,
    ) -> Result<Answer, ApiError> {
        let (mut object, version) = match known {
            Some(known) => known,
            None => {
                let (mut objects, version) = selection.collect(&self.0).await?;
                let Some(object) = objects.pop() else {
                    return Ok(Answer::Gone);
                };
                (object, version)
            }
        };
        if let Some(answer) = answer(&object, request) {
            return Ok(answer);
        }
        let mut watch = selection.watch(&self.0, version).await?;
        loop {
            match phase(&object) {
                Phase::Approved => progress.awaiting_signature(),
                _ => progress.awaiting_approval(),
            }
            object = match watch.next().await? {
                Change::Applied(object) => object,
                Change::Deleted(_) => return Ok(Answer::Gone),
            };
            if let Some(answer) = answer(&object, request) {
                return Ok(answer);
            }
        }
    }
}

impl Versioned for Request {
    fn resource_version(&self) -> &str {
        self.metadata.resource_version.as_deref().unwrap_or_default()
    }
}

fn answer(object: &Request, request: &SigningRequest) -> Option<Answer> {
    let is_ours = object.spec.request.0 == request.to_pem().as_bytes()
        && object.spec.signer_name == request.signer_name();
    if !is_ours {
        return Some(Answer::Gone);
    }
    match phase(object) {
        Phase::Pending | Phase::Approved => None,
        Phase::Denied(words) => Some(Answer::Denied(words)),
        Phase::Failed(words) => Some(Answer::Failed(words)),
        Phase::Issued(pem) => Some(Answer::Issued(pem)),
    }
}

fn phase(object: &Request) -> Phase {
    let Some(status) = &object.status else {
        return Phase::Pending;
    };
    Phase::of(status.conditions.as_deref().unwrap_or_default(), status.certificate.as_ref())
}

fn manifest(request: &SigningRequest) -> Vec<u8> {
    let object = Request {
        metadata: ObjectMeta { name: Some(request.name().to_owned()), ..ObjectMeta::default() },
        spec: CertificateSigningRequestSpec {
            request: ByteString(request.to_pem().into()),
            signer_name: request.signer_name().to_owned(),
            usages: Some(request.usages().iter().map(|usage| usage.to_string()).collect()),
            expiration_seconds: request.lifetime().and_then(|it| it.as_secs().try_into().ok()),
            ..CertificateSigningRequestSpec::default()
        },
        status: None,
    };
    serde_json::json!(object).to_string().into()
}

const RELIST_PAUSE: std::time::Duration = std::time::Duration::from_secs(1);
