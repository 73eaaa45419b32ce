// Formatting of numbers, times and sizes.

const GROUP_SEPARATOR = "\u202f";
const TIME_FORMAT = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });

export const PROBABILITY_LEVELS = [0.05, 0.2, 0.5, 0.9];

// Operates on the string, so that no digit is lost to floating point.
export function formatNumber(value) {
  return String(value).replace(/^(-?)([0-9]+)/, (_, sign, integerPart) => {
    const digits = integerPart.length > 4 ? integerPart.replace(/\B(?=([0-9]{3})+$)/g, GROUP_SEPARATOR) : integerPart;
    return (sign && "\u2212") + digits;
  });
}

export const formatValue = (column, value) => (column.field && column.numeric ? formatNumber(value) : value);

export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

export function formatProbability(probability) {
  if (probability > 0 && probability < 0.005) return "<1%";
  return probability >= 0.995 && probability < 1 ? ">99%" : `${Math.round(100 * probability)}%`;
}

export function formatFraction(value) {
  return value > 0 && value < 1e-6 ? "<0.0001%" : `${Number((100 * value).toPrecision(2))}%`;
}

export const formatSignedFraction = (value) =>
  `${value < 0 ? "\u2212" : value > 0 ? "+" : ""}${formatFraction(Math.abs(value))}`;

export const formatTime = (isoTime) => TIME_FORMAT.format(new Date(isoTime));

export function formatSize(byteCount) {
  const exponent = Math.min(Math.floor(Math.log10(Math.max(byteCount, 1)) / 3), 3);
  return `${Number((byteCount / 1000 ** exponent).toPrecision(3))} ${["bytes", "kB", "MB", "GB"][exponent]}`;
}

export const getProbabilityClass = (probability) =>
  `probability-${PROBABILITY_LEVELS.filter((level) => probability >= level).length}`;
