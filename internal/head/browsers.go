package head

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"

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

// sendToTLS serves nothing, even on loopback: while the head is stopped any user can open its port, and only
// the certificate tells a browser whom it gives its token.
func sendToTLS(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/" {
		fail(w, r, forbidden("use https"))
		return
	}
	http.Redirect(w, r, "https://"+r.Host+"/", http.StatusFound) //nolint:gosec // to the host that the browser asked for
}
