package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// NFSSource is what ServeNFS exports.
const NFSSource = HeadAddress + ":/export"

const ganeshaConfig = `NFS_CORE_PARAM { Protocols = 4; Bind_Addr = %s; Enable_NLM = false; Enable_RQUOTA = false; }
NFSv4 { Graceless = true; Only_Numeric_Owners = true; RecoveryRoot = %q; }
NFS_KRB5 { Active_krb5 = false; }
EXPORT { Export_Id = 1; Path = %q; Pseudo = /export; Access_Type = RW; Squash = %s; SecType = sys; FSAL { Name = VFS; } }
`

// ServeNFS exports a directory of the head's machine with nfs-ganesha. Kill the
// process before Close, as it is slow to end.
func (c *Classroom) ServeNFS(ctx context.Context, dir string) (*Process, error) {
	return c.serveNFS(ctx, dir, "Root_Squash")
}

// ServeRootByNFS is ServeNFS for a PC's whole system, which its root must be able to read.
func (c *Classroom) ServeRootByNFS(ctx context.Context, dir string) (*Process, error) {
	return c.serveNFS(ctx, dir, "No_Root_Squash")
}

func (c *Classroom) serveNFS(ctx context.Context, dir, squash string) (*Process, error) {
	config, log := c.Path("ganesha.conf"), c.Path("ganesha.log")
	if err := errors.Join(os.Mkdir(c.Path("ganesha"), 0o700), os.WriteFile(config, fmt.Appendf(nil, ganeshaConfig, HeadAddress, c.Path("ganesha"), dir, squash), 0o600)); err != nil {
		return nil, err
	}
	server, err := c.StartLogged(exec.Command("/usr/bin/ganesha.nfsd", "-F", "-f", config, "-L", log, "-p", c.Path("ganesha.pid")), log) //nolint:noctx // the Host ends its processes
	if err != nil {
		return nil, err
	}
	return server, c.Await(ctx, "the NFS server", func() bool {
		said, _ := os.ReadFile(log)
		return strings.Contains(string(said), "NFS SERVER INITIALIZED") //nolint:misspell // its spelling
	})
}
