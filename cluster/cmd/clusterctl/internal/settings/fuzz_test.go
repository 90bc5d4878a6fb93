package settings

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tapedeck/tapedeck/cluster"
)

func FuzzDuration(f *testing.F) {
	for _, seed := range []string{"90s", "1h30min", "7y6mo1w2.5d3h", "1y6m", "6M", "292y", "-1s", "1d+1s", "0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, written string) {
		d, err := ParseDuration(written)
		if err != nil {
			return
		}
		if again, err := ParseDuration(d.String()); d < 0 || err != nil || again != d {
			t.Errorf("%q is %v, and then %v, %v", written, d, again, err)
		}
	})
}

func FuzzSettingsFile(f *testing.F) {
	f.Add("name = \"n1\"\npeers = [\n \"n1=10.0.0.1:7101\", # first\n]\ncatch-up-rate = 0\ninsecure = true\n")
	f.Add("\ufeffcold_store = 's3://a/b'\r\nlocal_age = \"7d\"\r\nlocal_size = \"50GiB\"\r\naeron_allow = [\"::1\"]\r\n")
	f.Add("[section]\nmax_format = 0x1\na.b = {c = 1}\n")
	f.Fuzz(func(t *testing.T, text string) {
		path := filepath.Join(t.TempDir(), "settings.toml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		loaded, usual := Settings{Config: cluster.DefaultConfig()}, Settings{Config: cluster.DefaultConfig()}
		if readFile(path, loaded.table()) != nil {
			return
		}
		// Load passes a flag's value on as text, so each must survive that.
		for i, entry := range loaded.table() {
			again, written := usual.table()[i].value, entry.value.String()
			if written == again.String() {
				continue
			}
			if err := again.Set(written); err != nil || again.String() != written {
				t.Errorf("%s is %q, and then %q, %v", entry.key, written, again.String(), err)
			}
		}
	})
}
