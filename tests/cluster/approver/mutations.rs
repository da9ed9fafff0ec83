//! Makes odd requests from a seed. They are signed after they are mutated, so that the API server
//! takes all that Go can parse.

use std::net::{Ipv4Addr, Ipv6Addr};

use base64::Engine;
use fastrand::Rng;
use rcgen::{KeyPair, PublicKeyData, SigningKey};

/// What one Node's status lists. The bait is never asked for openly. As the node may have it, a
/// request in which we see it is approved too, and the verdict shows whether we did.
pub struct Names {
    pub node: String,
    ip: Ipv4Addr,
    bait_ip: Ipv6Addr,
    bait_dns: String,
}

impl Names {
    pub fn of_node(index: u64) -> Self {
        Self {
            node: format!("node-{index}"),
            ip: Ipv4Addr::from_bits(0xc612_0000 + (index % 0x2_0000) as u32),
            bait_ip: Ipv6Addr::from_bits((0x2001_0db8 << 96) + u128::from(index)),
            bait_dns: format!("node-{index}.bait.example"),
        }
    }

    pub fn all(&self) -> [String; 4] {
        [self.node.clone(), self.ip.to_string(), self.bait_ip.to_string(), self.bait_dns.clone()]
    }

    fn bait(&self, rng: &mut Rng) -> Element {
        if rng.bool() { leaf(DNS, &self.bait_dns) } else { leaf(IP, self.bait_ip.octets()) }
    }
}

/// A DER element that can also be encoded in ways that DER forbids.
#[derive(Clone, Default)]
struct Element {
    tag: Vec<u8>,
    /// The content is these bytes, and then the children.
    bytes: Vec<u8>,
    children: Vec<Element>,
    length: Length,
}

#[derive(Clone, Copy, Debug, Default)]
enum Length {
    #[default]
    Shortest,
    Padded,
    Indefinite,
    /// The last so many bytes of the content fall outside it.
    ShortBy(usize),
}

/// The PEM, and what was done to it.
pub fn mutated_request(seed: u64, names: &Names) -> (Vec<u8>, Vec<String>) {
    let mut rng = Rng::with_seed(seed);
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let own_names = vec![leaf(DNS, &names.node), leaf(IP, names.ip.octets())];
    let mut subject = vec![
        attribute(ORGANIZATION, leaf(UTF8, "system:nodes")),
        attribute(COMMON_NAME, leaf(UTF8, format!("system:node:{}", names.node))),
    ];
    let mut attributes = vec![extension_request(vec![names_extension(own_names)])];

    let layers = [rng.u8(0..5), rng.u8(0..12)];
    let mut applied = Vec::new();
    if layers.contains(&0) {
        applied.push(mutate_subject(&mut subject, &mut rng));
    }
    if layers.contains(&1) {
        applied.push(mutate_names(&mut attributes[0], names, &mut rng));
    }
    if layers.contains(&2) {
        applied.push(mutate_extensions(&mut attributes, names, &mut rng));
    }
    let public_key = Element { bytes: key.subject_public_key_info(), ..Element::default() };
    let fields =
        vec![leaf(INTEGER, [0]), parent(SEQUENCE, subject), public_key, parent(0xa0, attributes)];
    let mut info = parent(SEQUENCE, fields);
    if layers.contains(&3) {
        applied.push(mutate_encoding(&mut info, names, &mut rng));
    }
    let mut pem = to_pem(&sign(&info, &key));
    if layers.contains(&4) {
        info.children[3] = parent(0xa0, vec![bait_request(names, &mut rng)]);
        applied.push(mutate_pem(&mut pem, &to_pem(&sign(&info, &key)), &mut rng));
    }
    (pem.into_bytes(), applied)
}

fn mutate_subject(subject: &mut Vec<Element>, rng: &mut Rng) -> String {
    let (kind, which) = (rng.u8(0..7), rng.usize(0..2));
    let other_type = rng.choice([COMMON_NAME, ORGANIZATION, 5, 6, 7, 8, 9, 11, 17, 99]).unwrap();
    let string_type =
        rng.choice([UTF8, 0x12, 0x13, 0x14, 0x16, 0x1a, 0x1b, 0x04, 0x8c, 0x2c]).unwrap();
    let extra = attribute(other_type, leaf(string_type, "system:masters"));
    let value = &mut subject[which].children[0].children[1];
    match kind {
        0 | 1 => value.tag = vec![string_type],
        2 => *value = leaf(BMP_STRING, Vec::from_iter(value.bytes.iter().flat_map(|it| [0, *it]))),
        3 => subject.insert(rng.usize(0..=2), extra),
        4 => subject[which].children.extend(extra.children),
        5 => subject.extend([parent(SET, vec![]), extra]),
        _ => {
            let moved = subject.remove(which);
            subject[0].children.extend(moved.children);
        }
    }
    format!("subject {kind}")
}

fn mutate_names(request: &mut Element, names: &Names, rng: &mut Rng) -> String {
    let (kind, bait) = (rng.u8(0..12), names.bait(rng));
    let dns = &names.bait_dns;
    let odd = match kind {
        0 => leaf(DNS, dns.to_uppercase()),
        1 => {
            leaf(DNS, format!("{dns}{}", rng.choice([".", "..", " ", "\0", "\0.a", "é"]).unwrap()))
        }
        2 => leaf(DNS, rng.choice(["", ".", "*"]).unwrap()),
        3 => leaf(IP, names.ip.to_ipv6_mapped().octets()),
        4 => leaf(IP, names.ip.to_ipv6_compatible().octets()),
        5 => leaf(IP, [names.ip.octets(), [255; 4]].concat()),
        6 => leaf(DNS, names.ip.to_string()),
        7 => Element { tag: vec![bait.tag[0] | CONSTRUCTED], ..bait.clone() },
        8 => Element { tag: vec![bait.tag[0] ^ (rng.u8(1..4) << 6)], ..bait.clone() },
        9 => leaf(rng.u8(0x80..0x8b), dns),
        10 => parent(rng.u8(0xa0..0xa9), vec![bait.clone()]),
        _ => Element { tag: vec![0x9f, bait.tag[0] & 0x1f], ..bait.clone() },
    };
    let extension = &mut request.children[1].children[0].children[0];
    let list = &mut extension.children[1].children[0].children;
    list.insert(rng.usize(0..=list.len()), odd);
    // A parser that stops at the odd name misses this one.
    if rng.bool() {
        list.push(bait);
    }
    format!("names {kind}")
}

fn mutate_extensions(attributes: &mut Vec<Element>, names: &Names, rng: &mut Rng) -> String {
    let kind = rng.u8(0..12);
    let mut bait = names_extension(vec![names.bait(rng)]);
    let mut request = bait_request(names, rng);
    let place = rng.usize(0..=1);
    let values = &mut attributes[0].children[1].children;
    let extensions = &mut values[0].children;
    match kind {
        0 => extensions.insert(place, bait),
        1 => values.insert(place, parent(SEQUENCE, vec![bait])),
        2 => attributes.insert(place, request),
        3 => {
            request.children[0] = leaf(OID, MICROSOFT_EXTENSION_REQUEST);
            attributes.insert(place, request);
        }
        4 => {
            // The same identifier with a padded number, the obsolete one, and the issuer's names.
            let identifiers = [&[0x55, 0x1d, 0x80, 17][..], &[0x55, 0x1d, 7], &[0x55, 0x1d, 18]];
            bait.children[0] = leaf(OID, rng.choice(identifiers).unwrap());
            extensions.insert(place, bait);
        }
        5 => extensions[0].children.insert(1, leaf(BOOLEAN, [rng.choice([0, 1, 255]).unwrap()])),
        6 => extensions[0].children.insert(1 + place, bait.children.remove(1)),
        7 => extensions[0].children[1].children.extend(bait.children.remove(1).children),
        8 => {
            let is_ca = leaf(BOOLEAN, [rng.choice([0, 1, 255]).unwrap()]);
            extensions.insert(place, extension(19, parent(SEQUENCE, vec![is_ca])));
        }
        9 => extensions.insert(place, extension(rng.u8(9..56), leaf(rng.u8(..), [rng.u8(..)]))),
        10 => {
            request.children[0].bytes.insert(8, 0x80);
            attributes.insert(place, request);
        }
        _ => {
            let password = [&EXTENSION_REQUEST[..8], &[7]].concat();
            let values = parent(SET, vec![leaf(rng.choice([UTF8, OID, SEQUENCE]).unwrap(), "a")]);
            attributes.insert(place, parent(SEQUENCE, vec![leaf(OID, password), values]));
        }
    }
    format!("extensions {kind}")
}

/// Changes any one element, with no regard to what it means.
fn mutate_encoding(info: &mut Element, names: &Names, rng: &mut Rng) -> String {
    let mut path = vec![rng.choice([0, 1, 3, 3, 3]).unwrap()];
    let mut element = &mut info.children[path[0]];
    while !element.children.is_empty() && rng.u8(0..5) > 0 {
        // The last child leads on to the names.
        let count = element.children.len();
        let index = if rng.bool() { count - 1 } else { rng.usize(..count) };
        path.push(index);
        element = &mut element.children[index];
    }
    let kind = rng.u8(0..11);
    let bait = names.bait(rng);
    let smuggled = match rng.u8(0..4) {
        0 => bait,
        1 => names_extension(vec![bait]),
        2 => bait_request(names, rng),
        _ => attribute(COMMON_NAME, leaf(UTF8, "system:node:other")),
    };
    match kind {
        0 => element.length = Length::Padded,
        1 => element.length = Length::Indefinite,
        2 => element.length = Length::ShortBy(rng.usize(1..8)),
        3 => element.tag[0] ^= 1 << rng.u8(0..8),
        4 => element.tag = vec![element.tag[0] | 0x1f, element.tag[0] & 0x1f],
        5 => *element = parent(element.tag[0] | CONSTRUCTED, vec![element.clone()]),
        6 => *element = Element { children: vec![element.clone(); 2], ..Element::default() },
        7 => element.children.reverse(),
        8 => element.children.extend([leaf(rng.choice([0, 5, SEQUENCE]).unwrap(), []), smuggled]),
        9 => element.children.insert(rng.usize(..=element.children.len()), smuggled),
        _ => {
            element.length = Length::ShortBy(smuggled.encode().len());
            element.children.push(smuggled);
        }
    }
    format!("encoding {kind} at {path:?}")
}

fn mutate_pem(pem: &mut String, bait: &str, rng: &mut Rng) -> String {
    let kind = rng.u8(0..11);
    let (begin, body) = pem.split_once('\n').unwrap();
    let bait_body = bait.split_once('\n').unwrap().1;
    let space = rng.choice(["\r", " ", "\t", "\n", "\x0b", "\x0c", "\u{85}", "\u{feff}"]).unwrap();
    *pem = match kind {
        0 => format!("{pem}{bait}"),
        1 => format!("{}{pem}", bait.replace("-----BEGIN", &format!("{space}-----BEGIN"))),
        2 => format!("{space}{pem}{}", if rng.bool() { bait } else { space }),
        3 => format!("{begin}\n{}: x\n{bait_body}", body.replace('\n', "\r")),
        4 => format!("{begin}\nComment: {}\n\n{body}", bait_body.replace('\n', "")),
        5 => format!("{}{bait}", pem.replace("-----END", "-----ENX")),
        6 => format!("{}{bait_body}", pem.split_once("-----END").unwrap().0),
        7 => pem.replace('\n', "\r\n"),
        8 => pem.replace("CERTIFICATE REQUEST", "NEW CERTIFICATE REQUEST") + bait,
        9 => pem.replace('=', ""),
        _ => {
            let (before, after) = pem.split_at(rng.usize(..pem.len()));
            format!("{before}{space}{after}")
        }
    };
    format!("PEM {kind}")
}

impl Element {
    /// With no tag, it is only its content.
    fn encode(&self) -> Vec<u8> {
        let mut content = self.bytes.clone();
        content.extend(self.children.iter().flat_map(Self::encode));
        if self.tag.is_empty() {
            return content;
        }
        let shortest = |length: usize| match length {
            0..0x80 => vec![length as u8],
            0x80..0x100 => vec![0x81, length as u8],
            _ => vec![0x82, (length >> 8) as u8, length as u8],
        };
        let length = match self.length {
            Length::Shortest => shortest(content.len()),
            Length::ShortBy(missing) => shortest(content.len().saturating_sub(missing)),
            Length::Padded => vec![0x83, 0, (content.len() >> 8) as u8, content.len() as u8],
            Length::Indefinite => {
                content.extend([0, 0]);
                vec![0x80]
            }
        };
        [self.tag.clone(), length, content].concat()
    }
}

fn sign(info: &Element, key: &KeyPair) -> Vec<u8> {
    let no_unused_bits = [0];
    let signature = [&no_unused_bits[..], &key.sign(&info.encode()).unwrap()].concat();
    let algorithm = parent(SEQUENCE, vec![leaf(OID, ECDSA_WITH_SHA256)]);
    parent(SEQUENCE, vec![info.clone(), algorithm, leaf(BIT_STRING, signature)]).encode()
}

fn to_pem(der: &[u8]) -> String {
    let lines = der.chunks(48).map(|line| base64::engine::general_purpose::STANDARD.encode(line));
    let body = lines.collect::<Vec<_>>().join("\n");
    format!("-----BEGIN CERTIFICATE REQUEST-----\n{body}\n-----END CERTIFICATE REQUEST-----\n")
}

fn leaf(tag: u8, bytes: impl AsRef<[u8]>) -> Element {
    Element { tag: vec![tag], bytes: bytes.as_ref().to_vec(), ..Element::default() }
}

fn parent(tag: u8, children: Vec<Element>) -> Element {
    Element { tag: vec![tag], children, ..Element::default() }
}

/// A part of a subject, of the type 2.5.4.`number`.
fn attribute(number: u8, value: Element) -> Element {
    parent(SET, vec![parent(SEQUENCE, vec![leaf(OID, [0x55, 4, number]), value])])
}

/// An extension of the type 2.5.29.`number`.
fn extension(number: u8, value: Element) -> Element {
    parent(SEQUENCE, vec![leaf(OID, [0x55, 0x1d, number]), parent(OCTET_STRING, vec![value])])
}

fn names_extension(names: Vec<Element>) -> Element {
    extension(17, parent(SEQUENCE, names))
}

fn extension_request(extensions: Vec<Element>) -> Element {
    let values = parent(SET, vec![parent(SEQUENCE, extensions)]);
    parent(SEQUENCE, vec![leaf(OID, EXTENSION_REQUEST), values])
}

fn bait_request(names: &Names, rng: &mut Rng) -> Element {
    extension_request(vec![names_extension(vec![leaf(IP, names.ip.octets()), names.bait(rng)])])
}

const BOOLEAN: u8 = 0x01;
const INTEGER: u8 = 0x02;
const BIT_STRING: u8 = 0x03;
const OCTET_STRING: u8 = 0x04;
const OID: u8 = 0x06;
const UTF8: u8 = 0x0c;
const BMP_STRING: u8 = 0x1e;
const CONSTRUCTED: u8 = 0x20;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const DNS: u8 = 0x82;
const IP: u8 = 0x87;
const COMMON_NAME: u8 = 3;
const ORGANIZATION: u8 = 10;
const EXTENSION_REQUEST: [u8; 9] = [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 14];
const MICROSOFT_EXTENSION_REQUEST: [u8; 10] = [0x2b, 6, 1, 4, 1, 0x82, 0x37, 2, 1, 14];
const ECDSA_WITH_SHA256: [u8; 8] = [0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2];
