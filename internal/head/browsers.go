package head

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"slices"

	"nightgrid/bootserver"
	"nightgrid/internal/api"
	"nightgrid/internal/dashboard"
)

// openBrowserTLS keeps the head's key, since curl too is taken for a browser, and pins that.
func (h *Head) openBrowserTLS(context.Context) error {
	certificate, err := h.authority.Browser()
	h.browserTLS = &tls.Config{MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, NextProtos: []string{api.Protocol}, Certificates: []tls.Certificate{certificate}}
	return err
}

// isBrowser goes by HTTP/2, which every browser offers and none of our programs.
func isBrowser(hello *tls.ClientHelloInfo) bool { return slices.Contains(hello.SupportedProtos, "h2") }

func (h *Head) browserFingerprint() string {
	return fmt.Sprintf("%x", sha256.Sum256(h.browserTLS.Certificates[0].Certificate[0]))
}

// serveSecured serves the dashboard's files to anyone, and the API to those with a token.
func (h *Head) serveSecured(w http.ResponseWriter, r *http.Request, c *call) {
	if dashboard.Serves(r.URL.Path) {
		dashboard.ServeFile(w, r)
		return
	}
	dashboard.Guard(w.Header())
	if new(http.CrossOriginProtection).Check(r) != nil {
		c.dismiss(w)
		fail(w, r, forbidden("a page of another site cannot call the head; open the link from `nightgrid dashboard`"))
		return
	}
	h.serveRemote(c, h.api, w, r)
}

type plainKey struct{}

func plainContext(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(bootserver.ConnContext(ctx, conn), plainKey{}, conn)
}

// servePlain does without TLS only on loopback.
func (h *Head) servePlain(w http.ResponseWriter, r *http.Request) {
	conn, _ := r.Context().Value(plainKey{}).(net.Conn)
	switch {
	case addressOf(conn.RemoteAddr()).Addr().IsLoopback():
		c := newCall(conn, func() {}) // the connection goes on counting as a stranger's
		defer c.end()
		h.serveSecured(w, r, c)
	case r.URL.Path == "/":
		http.Redirect(w, r, "https://"+r.Host+"/", http.StatusFound) //nolint:gosec // to the host that the browser asked for
	default:
		fail(w, r, forbidden("from another machine, use https"))
	}
}
