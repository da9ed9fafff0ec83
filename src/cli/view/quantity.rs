//! An amount of a resource, such as `250m` or `2Gi`.

use std::ops::AddAssign;

use serde::Deserialize;

/// In thousandths, rounded up. What is no quantity counts as nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Quantity(u128);

impl Quantity {
    pub(crate) const ONE: Self = Self(1000);
}

impl From<String> for Quantity {
    fn from(text: String) -> Self {
        Self(thousandths(&text).unwrap_or_default())
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0);
    }
}

fn thousandths(text: &str) -> Option<u128> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

    let suffix = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '+');
    let number = text.strip_suffix(suffix)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits = format!("{whole}{fraction}").parse::<u128>().ok()?;
    let mut exponent = 3 - i32::try_from(fraction.len()).ok()?;
    if let Some((power, _)) = (1..).zip(BINARY).find(|(_, name)| *name == suffix) {
        digits = digits.saturating_mul(1024_u128.pow(power));
    } else if let Some((step, _)) = (-3..).zip(DECIMAL).find(|(_, name)| *name == suffix) {
        exponent += 3 * step;
    } else {
        exponent = exponent.saturating_add(suffix.strip_prefix(['e', 'E'])?.parse().ok()?);
    }
    let scale = 10_u128.saturating_pow(exponent.unsigned_abs());
    Some(if exponent < 0 { digits.div_ceil(scale) } else { digits.saturating_mul(scale) })
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_form_that_the_api_server_writes_is_read() {
        for (text, expected) in [
            ("0", Some(0)),
            ("250m", Some(250)),
            ("2", Some(2000)),
            ("+1.234", Some(1234)),
            ("1500u", Some(2)),
            ("3k", Some(3_000_000)),
            ("2Ki", Some(2_048_000)),
            ("1Gi", Some(1000 << 30)),
            ("1E", Some(10_u128.pow(21))),
            ("12e3", Some(12_000_000)),
            ("1e999999", Some(u128::MAX)),
            ("much", None),
        ] {
            assert_eq!(super::thousandths(text), expected, "{text}");
        }
    }
}
