package quantity

import (
	"testing"
	"time"
)

func TestParseBytes(t *testing.T) {
	// Zero stands for a refusal.
	for text, want := range map[string]Bytes{"512M": 512 * MiB, "2 gb": 2 * GiB, "1.5GiB": 1536 * MiB, "512": 0, "-1G": 0, "1,5G": 0, "NaNG": 0, "": 0} {
		if got, err := ParseBytes(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("ParseBytes(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "1H 30min": 90 * time.Minute, "2 days": 2 * day, "01:30:00": 90 * time.Minute, "1-12:00:00": 36 * time.Hour,
		"30": 0, "1:30": 0, "0s": 0, "-5m": 0, "11000d": 0, "": 0,
	} {
		if got, err := ParseDuration(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func FuzzQuantities(f *testing.F) {
	f.Add("1.5G")
	f.Add("2-12:00:00")
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseBytes(text); err == nil && (size < 1 || size > maxBytes) {
			t.Errorf("ParseBytes(%q) = %d", text, size)
		}
		if span, err := ParseDuration(text); err == nil && (span <= 0 || span > maxDuration) {
			t.Errorf("ParseDuration(%q) = %v", text, span)
		}
	})
}
