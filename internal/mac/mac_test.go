package mac

import "testing"

func TestParse(t *testing.T) {
	const want = "52:54:00:0a:cd:ef"
	for _, text := range []string{want, "52-54-00-0A-CD-EF", "5254.000a.cdef", "5254000ACDEF", " 52 54 00 0a cd ef", "52:54:0:a:cd:ef", "525400-0acdef"} {
		if got, err := Parse(text); err != nil || got.String() != want {
			t.Errorf("Parse(%q) = %v, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "52:54:00:0a:cd", "5.254E+11", "52:54:00:0a:cd:eg", "52540acdef"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %v, want an error", text, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("52:54:0:a:cd:ef")
	f.Fuzz(func(t *testing.T, text string) {
		if address, err := Parse(text); err == nil && address.IsUnicast() {
			if again, _ := Parse(address.Dashed()); again != address {
				t.Errorf("%q is shown as %v, which reads as %v", text, address, again)
			}
		}
	})
}
