//go:build linux

package chaos

import "github.com/tapedeck/tapedeck/tests/internal/overlay"

const (
	// clockVariable names a file that holds how far a member's wall clock is off. Its timers stay monotonic, as in a
	// real jump.
	clockVariable = "CHAOS_CLOCK"
	// sourceVariable has the IP address that a member dials from. Under TLS, nothing else tells the proxies who calls.
	sourceVariable = "CHAOS_SOURCE"
)

// machineSource is added to package cluster.
const machineSource = `
func skewed(now time.Time) time.Time {
	text, _ := chaosos.ReadFile(chaosos.Getenv("` + clockVariable + `"))
	skew, _ := time.ParseDuration(string(text))
	return now.Add(skew)
}

type sourced struct{}

func (sourced) Listen(address string) (chaosnet.Listener, error) { return transport.OS().Listen(address) }

func (sourced) Dial(ctx chaoscontext.Context, address string) (chaosnet.Conn, error) {
	from := &chaosnet.TCPAddr{IP: chaosnet.ParseIP(chaosos.Getenv("` + sourceVariable + `"))}
	return (&chaosnet.Dialer{LocalAddr: from}).DialContext(ctx, "tcp", address)
}

`

// productOverlay writes a "go build -overlay" file into dir, with which members heed those variables. No other build
// has these seams. They are all in one package near the top, so that little is compiled again.
func productOverlay(dir string) (path string, err error) {
	const (
		imports = `import (chaoscontext "context"; chaosnet "net"; chaosos "os";`
		run     = "func Run(ctx context.Context, config Config) error {"
		machine = " config.Env.WallClock, config.Env.Network = skewed, sourced{};"
	)
	files := overlay.Files{}
	err = files.Cut("../..",
		overlay.Seam{File: "cluster/env.go", Old: "import (", New: imports},
		overlay.Seam{File: "cluster/env.go", Old: "// Env is", New: machineSource + "// Env is"},
		overlay.Seam{File: "cluster/member.go", Old: run, New: run + machine})
	if err != nil {
		return "", err
	}
	return files.Write(dir)
}
