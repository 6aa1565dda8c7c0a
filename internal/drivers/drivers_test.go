package drivers

import (
	"slices"
	"testing"
)

func TestADevicesDriverComesAfterWhatItNeeds(t *testing.T) {
	index := Index{
		{Name: "e1000", Aliases: []string{"pci:v00008086d0000100Esv*"}},
		{Name: "libphy"},
		{Name: "r8169", Aliases: []string{"pci:v000010ECd0000816[89]sv*"}, Needs: []string{"builtin", "realtek", "libphy"}},
		{Name: "realtek", Needs: []string{"libphy"}},
	}
	var got []string
	for _, module := range index.Closure(index.Matching("pci:v000010ECd00008168sv00001028")...) {
		got = append(got, module.Name)
	}
	if want := []string{"libphy", "realtek", "r8169"}; !slices.Equal(got, want) {
		t.Errorf("it loads %v, want %v", got, want)
	}
}
