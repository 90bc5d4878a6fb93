package settings

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/tapedeck/tapedeck/cluster"
)

func load(t *testing.T, file string, args ...string) (*Settings, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "member.toml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	s := Bind(flags)
	if err := flags.Parse(append(args, "--config", path)); err != nil {
		return nil, err
	}
	return s, s.Load()
}

func TestFlagsBeatVariablesBeatTheFile(t *testing.T) {
	t.Setenv("TAPEDECK_NAME", "variable")
	t.Setenv("TAPEDECK_RUN_DIR", "variable")
	t.Setenv("TAPEDECK_DATA", "")
	s, err := load(t, "name = 'file'\nrun_dir = 'file'\ndata = 'file'\npeers = ['a=h:1']\ndisk_reserve = 1_000",
		"--name", "flag", "--peers", "", "--catch-up-rate", "1234567")
	if err != nil {
		t.Fatal(err)
	}
	want := cluster.DefaultConfig()
	want.Name, want.RunDir, want.DataDir, want.DiskReserve, want.CatchUpRate = "flag", "variable", "file", 1000, 1234567
	if !reflect.DeepEqual(s.Config, want) {
		t.Fatalf("got %+v", s.Config)
	}
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	const clean = "name = \"n2\"\n" +
		"peers = [\n \"n1=a:1\", # first\n" +
		" \"n2=b:2\",\n]\nmax_message_size = \"1MiB\"\non_possible_loss = \"continue\"\n"
	want := cluster.DefaultConfig()
	want.Name, want.MaxMessageSize, want.OnPossibleLoss = "n2", 1<<20, cluster.ContinueOnLoss
	want.Peers = []cluster.Peer{{Name: "n1", Address: "a:1"}, {Name: "n2", Address: "b:2"}}
	for name, file := range map[string]string{
		"clean":   clean,
		"Notepad": "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":  "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
		"other case": strings.NewReplacer("name", "Name", "max_message_size", "MAX-MESSAGE-SIZE", "continue",
			"Continue", "MiB", " mib").Replace(clean),
	} {
		if s, err := load(t, file); err != nil || !reflect.DeepEqual(s.Config, want) {
			t.Errorf("%s: got %+v, %v", name, s, err)
		}
	}
}

func TestRefusalsNameKeyAndLine(t *testing.T) {
	for file, want := range map[string]string{
		"# note\n\nnaam = 'n1'":      `line 3: unknown key "naam"`,
		"name = 'a'\r\n[member]":     `line 2: unknown section "member"`,
		"name = 'a'\nName = 'b'":     "line 2: name is set twice",
		"name = 'a'\nname = 'b'":     "line 2",
		"\nname = n1":                "line 2",
		"segment_size = '1KiB'":      `line 1: segment_size is "1KiB": use a size of at least 64KiB`,
		"disk_reserve = '1,5GB'":     `line 1: disk_reserve is "1,5GB"`,
		"disk_reserve = -1":          `line 1: disk_reserve is "-1"`,
		"election_timeout = 250":     "with its unit",
		"peers = ['a:1']":            "NAME=HOST:PORT",
		"peers = {n1 = 'a:1'}":       "line 1: peers: write it as an array",
		"data = ['a', 'b']":          "line 1: data: write it as a string",
		"listen = '7101'":            "HOST:PORT",
		"on_possible_loss = 'maybe'": "use one of block, continue",
		strings.Repeat("#", 1<<20+1): "over 1MiB",
	} {
		if _, err := load(t, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", file, err, want)
		}
	}
	t.Setenv("TAPEDECK_MAX_REPLAYS", "many")
	if _, err := load(t, ""); err == nil || !strings.Contains(err.Error(), `TAPEDECK_MAX_REPLAYS is "many"`) {
		t.Errorf("got %v", err)
	}
}

func TestEveryFieldIsASetting(t *testing.T) {
	var s Settings
	for _, entry := range s.table() {
		for _, sample := range []string{"7777777", "n1=host:1", "host:1", "7s", "continue", "warn", "true", "1"} {
			if entry.value.Set(sample) == nil {
				break
			}
		}
	}
	for field, value := range reflect.ValueOf(s.Config).Fields() {
		onlyForPrograms := field.Name == "Log" || field.Name == "Env"
		if !onlyForPrograms && value.IsZero() {
			t.Errorf("no setting sets Config.%s", field.Name)
		}
	}
}

func TestDocsListEverySettingWithItsDefault(t *testing.T) {
	docs, err := os.ReadFile("../../../../../docs/operate/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	table := Bind(pflag.NewFlagSet("", pflag.ContinueOnError)).table()
	for _, entry := range table {
		if row := fmt.Sprintf("\n| `%s` | %s |", entry.key, cmp.Or(entry.value.String(), "none")); !strings.Contains(string(docs), row) {
			t.Errorf("docs/operate/settings.md lacks the row %q", row)
		}
	}
	if rows := strings.Count(string(docs), "\n| `"); rows != len(table) {
		t.Errorf("docs/operate/settings.md has %d rows for %d settings", rows, len(table))
	}
}
