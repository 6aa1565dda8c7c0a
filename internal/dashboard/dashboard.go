// Package dashboard is the head's web pages: files that run in the browser as they are, and get
// all their data from the API.
//
// The browser keeps a user's token and sends it in a header. There is no cookie, so no request
// that another site causes is signed in. The pages never parse HTML, and their policy has the
// browser refuse to, so users' text stays text.
package dashboard

import (
	"embed"
	"net/http"
	"path"
	"strings"
	"time"
)

//go:embed assets
var assets embed.FS

// Prefix is where the files are, but for the first, which is at /.
const Prefix = "/assets/"

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Serves reports whether a path is for ServeFile.
func Serves(name string) bool { return name == "/" || strings.HasPrefix(name, Prefix) }

// Guard keeps a browser from storing an answer, framing it, or taking it for another type.
func Guard(header http.Header) {
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
}

// ServeFile needs no token, since the files hold no data. So it waits for no slow caller.
func ServeFile(w http.ResponseWriter, r *http.Request) {
	control, deadline := http.NewResponseController(w), time.Now().Add(10*time.Second)
	_, _ = control.SetReadDeadline(deadline), control.SetWriteDeadline(deadline) // a connection that has closed needs none
	Guard(w.Header())
	name := strings.TrimPrefix(r.URL.Path, "/")
	if name == "" {
		name = "assets/index.html"
	}
	content, err := assets.ReadFile(name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	// The machine's own table of types may say anything, and a browser runs only what is called a script.
	w.Header().Set("Content-Type", map[string]string{".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}[path.Ext(name)]+"; charset=utf-8")
	_, _ = w.Write(content) //nolint:gosec // it is one of our own files
}
