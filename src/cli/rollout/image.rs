//! Which image the approver and the pods on the nodes run.

/// The repository of this build's image. `scripts/release` sets it; a build from source has none.
const OWN_REPOSITORY: Option<&str> = option_env!("KUBELET_CERTS_IMAGE_REPOSITORY");

/// The image that was released together with this binary.
pub(in crate::cli) fn own() -> Option<String> {
    let repository = OWN_REPOSITORY.filter(|repository| !repository.is_empty())?;
    Some(format!("{repository}:{}", env!("CARGO_PKG_VERSION")))
}

/// The image to use when none is given. `earlier` is the one that the cluster already uses.
///
/// That one stays if it is a mirror, which may be all that the nodes can pull, or is pinned by its
/// digest. Another release's image gives way, since a pod must understand this version's tasks.
pub(super) fn default<'a>(earlier: Option<&'a str>, own: Option<&'a str>) -> Option<&'a str> {
    match (earlier, own) {
        (Some(earlier), Some(own)) if untagged(earlier) == untagged(own) => Some(own),
        _ => earlier.or(own),
    }
}

/// A reference that has a digest keeps a part of it, and so equals no repository.
fn untagged(image: &str) -> &str {
    match image.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => repository,
        _ => image,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_uses_its_own_image_unless_the_cluster_has_a_mirror_or_a_digest() {
        let own = Some("a.example:5000/kubelet-certs:2");
        let mirror = Some("b.example/kubelet-certs:1");
        let pinned = Some("a.example:5000/kubelet-certs@sha256:00ff");
        let tagged_and_pinned = Some("a.example:5000/kubelet-certs:1@sha256:00ff");
        let other_port = Some("a.example:5001/kubelet-certs");
        for (name, earlier, own, expected) in [
            ("a first run", None, own, own),
            ("an earlier release", Some("a.example:5000/kubelet-certs:1"), own, own),
            ("no tag", Some("a.example:5000/kubelet-certs"), own, own),
            ("a mirror", mirror, own, mirror),
            ("a mirror on another port", other_port, own, other_port),
            ("a digest", pinned, own, pinned),
            ("a tag and a digest", tagged_and_pinned, own, tagged_and_pinned),
            ("built from source, with an earlier run", mirror, None, mirror),
            ("built from source", None, None, None),
        ] {
            assert_eq!(default(earlier, own), expected, "{name}");
        }
    }
}
