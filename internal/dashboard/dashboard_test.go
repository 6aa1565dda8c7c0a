package dashboard

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

func serve(t *testing.T, name string) *httptest.ResponseRecorder {
	t.Helper()
	w := httptest.NewRecorder()
	ServeFile(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, name, nil))
	return w
}

func TestPagesParseNoHTMLAndLoadOnlyTheirOwnFiles(t *testing.T) {
	unsafe := regexp.MustCompile(`(inner|outer|Adjacent)HTML|setHTML|document\.write|DOMParser|ContextualFragment|srcdoc|\beval\(|new Function|\.cookie|url\(|@import|https?://\S*`)
	reference := regexp.MustCompile(`(?:from '\./|/assets/)([\w.]+)`)
	names, _ := fs.Glob(assets, "assets/*")
	referred := map[string]bool{"assets/index.html": true}
	for _, name := range names {
		w := serve(t, "/"+name)
		if kind := w.Header().Get("Content-Type"); w.Code != http.StatusOK || !strings.Contains(kind, "/") {
			t.Errorf("%s: status %d with type %q", name, w.Code, kind)
		}
		for _, found := range unsafe.FindAllString(w.Body.String(), -1) {
			if !strings.HasPrefix(found, "http://www.w3.org/2000/svg") {
				t.Errorf("%s has %s", name, found)
			}
		}
		for _, match := range reference.FindAllStringSubmatch(w.Body.String(), -1) {
			referred["assets/"+match[1]] = true
		}
	}
	for _, name := range names {
		if !referred[name] {
			t.Errorf("nothing loads %s", name)
		}
		delete(referred, name)
	}
	if len(referred) > 0 {
		t.Errorf("these are loaded, and missing: %v", referred)
	}
	for _, name := range []string{"/assets/", "/assets/../dashboard.go", "/assets/none.js"} {
		if w := serve(t, name); w.Code != http.StatusNotFound {
			t.Errorf("%s: status %d, want 404", name, w.Code)
		}
	}
}
