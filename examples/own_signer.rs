//! A host with no kube: it has its own signer and its own source of addresses.
//!
//! ```text
//! cargo run --example own_signer --no-default-features --features ring
//! ```

use std::error::Error;
use std::time::{Duration, SystemTime};

use kubelet_certs::node::{AddressType, NodeAddress};
use kubelet_certs::{Answer, Manager, Progress, Signer, SignerError, SigningRequest};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, ExtendedKeyUsagePurpose,
    IsCa, Issuer, KeyPair,
};
use tokio::sync::watch;

/// Stands where a host would call its own control plane.
struct HouseCa(Issuer<'static, KeyPair>);

impl HouseCa {
    fn sign(&self, request: &SigningRequest) -> Result<String, rcgen::Error> {
        let mut request = CertificateSigningRequestParams::from_der(&request.der().into())?;
        request.params.not_before = SystemTime::now().into();
        request.params.not_after = (SystemTime::now() + Duration::from_hours(24)).into();
        request.params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok(request.signed_by(&self.0)?.pem())
    }
}

impl Signer for HouseCa {
    async fn submit(&self, request: &SigningRequest, _: &Progress) -> Result<Answer, SignerError> {
        Ok(match self.sign(request) {
            Ok(pem) => Answer::Issued(pem.into()),
            Err(error) => Answer::Failed(error.to_string()),
        })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let signer = HouseCa(Issuer::new(ca, KeyPair::generate()?));

    let (addresses, feed) = watch::channel(vec![NodeAddress::new(AddressType::Hostname, "node-a")]);
    let (mut manager, task) = Manager::builder("node-a").build(signer, feed)?;
    tokio::spawn(task);
    println!("{}", manager.changed().await?);

    addresses.send_modify(|all| all.push(NodeAddress::new(AddressType::InternalIP, "192.0.2.10")));
    manager.ready().await?;
    println!("{}", manager.status());
    Ok(())
}
