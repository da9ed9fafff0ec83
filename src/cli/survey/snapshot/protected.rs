//! Reads the objects that say where the Services and the API server are.

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{ConfigMap, Endpoints, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::GetParams;
use kube::config::Kubeconfig;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Name;
use crate::cli::policy::ProtectedAddresses;
use crate::cluster::{Api, ApiError, Selection, host};
use crate::node::parse_ip;

/// An object that the cluster does not have protects nothing. Any other failure is an error.
pub(super) async fn read(api: &Api) -> Result<ProtectedAddresses, ApiError> {
    let slices = Selection::<EndpointSlice>::new(
        "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices",
    );
    let slices = slices.labels(Some("kubernetes.io/service-name=kubernetes"));
    let (service, ranges, endpoints, slices, cluster_info) = tokio::try_join!(
        get::<Service>(api, "/api/v1/namespaces/default/services", "kubernetes"),
        service_ranges(api),
        get::<Endpoints>(api, "/api/v1/namespaces/default/endpoints", "kubernetes"),
        async { optional(slices.collect(api).await) },
        get::<ConfigMap>(api, "/api/v1/namespaces/kube-public/configmaps", "cluster-info"),
    )?;

    let service_ips = service.map(cluster_ips).unwrap_or_default();
    let slices = slices.map(|(slices, _version)| slices).unwrap_or_default();
    let endpoints = endpoint_addresses(endpoints, slices);
    let published = cluster_info.and_then(|it| it.data?.remove("kubeconfig"));
    let published = published.map(|text| servers(&text)).transpose()?.unwrap_or_default();

    let absent = [
        (service_ips.is_empty(), "the kubernetes Service"),
        (ranges.is_empty(), "the service range (name it with --deny-cidr)"),
        (endpoints.is_empty(), "the API server's endpoints"),
        (
            published.is_empty(),
            "kube-public/cluster-info (name the load balancer with --deny-cidr and --deny-dns)",
        ),
    ];
    let connection = api.connection().await?;
    let credentials = &connection.credentials;
    let dialled = [host(&credentials.server)].into_iter().chain(credentials.tls_server_name());
    let hosts = endpoints.iter().chain(&published).map(String::as_str).chain(dialled);
    Ok(ProtectedAddresses {
        services: service_ips.into_iter().chain(ranges).collect(),
        api_server: hosts.map(to_name).collect(),
        absent: absent
            .into_iter()
            .filter_map(|(is_absent, what)| is_absent.then_some(what))
            .collect(),
    })
}

fn cluster_ips(service: Service) -> Vec<IpNet> {
    let spec = service.spec.unwrap_or_default();
    let ips = spec.cluster_ips.into_iter().flatten().chain(spec.cluster_ip);
    ips.filter_map(|ip| parse_ip(&ip)).map(IpNet::from).collect()
}

/// The API server's endpoints, ready or not, from the older resource and from the newer.
fn endpoint_addresses(endpoints: Option<Endpoints>, slices: Vec<EndpointSlice>) -> Vec<String> {
    let mut found = Vec::new();
    for subset in endpoints.and_then(|it| it.subsets).unwrap_or_default() {
        let addresses = subset.addresses.into_iter().chain(subset.not_ready_addresses).flatten();
        found.extend(addresses.map(|address| address.ip));
    }
    for endpoint in slices.into_iter().flat_map(|slice| slice.endpoints) {
        found.extend(endpoint.addresses);
    }
    found
}

/// ServiceCIDRs are stable from Kubernetes 1.33, and an optional beta in 1.31 and 1.32.
async fn service_ranges(api: &Api) -> Result<Vec<IpNet>, ApiError> {
    #[derive(Deserialize)]
    struct ServiceCidr {
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        #[serde(default)]
        cidrs: Vec<String>,
    }

    for version in ["v1", "v1beta1"] {
        let selection = Selection::<ServiceCidr>::new(&format!(
            "/apis/networking.k8s.io/{version}/servicecidrs"
        ));
        if let Some((found, _)) = optional(selection.collect(api).await)? {
            let ranges = found.into_iter().flat_map(|it| it.spec.cidrs);
            return Ok(ranges.filter_map(|range| range.parse().ok()).collect());
        }
    }
    Ok(Vec::new())
}

async fn get<T: DeserializeOwned + Send + 'static>(
    api: &Api,
    collection: &str,
    name: &str,
) -> Result<Option<T>, ApiError> {
    optional(api.call(kube::core::Request::new(collection).get(name, &GetParams::default())).await)
}

fn optional<T>(read: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match read {
        Err(error) if error.code() == Some(404) => Ok(None),
        read => read.map(Some),
    }
}

/// The hosts of the servers in cluster-info's kubeconfig.
fn servers(kubeconfig: &str) -> Result<Vec<String>, ApiError> {
    let malformed = || {
        ApiError::from(crate::Error::invalid(
            "the kubeconfig in kube-public/cluster-info is malformed; correct it",
        ))
    };
    let clusters = Kubeconfig::from_yaml(kubeconfig).map_err(|_| malformed())?.clusters;
    let urls = clusters.into_iter().filter_map(|named| named.cluster?.server);
    urls.map(|url| Ok(host(&url.parse().map_err(|_| malformed())?).to_owned())).collect()
}

fn to_name(host: &str) -> Name {
    parse_ip(host).map_or_else(|| Name::Dns(host.to_owned()), Name::Ip).canonical()
}
