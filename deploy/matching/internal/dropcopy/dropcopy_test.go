package dropcopy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func TestOnlyAnUnfinishedTradeIsCutOff(t *testing.T) {
	long := strings.Repeat("6,buy,7,3,10010,20,1\n", 100)
	for _, c := range []struct {
		content, left string
		copied        client.Position
		refused       bool
	}{
		{content: ""},
		{content: "0,bu"},
		{content: "0,buy\n", left: "0,buy\n", copied: 1},
		{content: long + "7,buy\n8,se", left: long + "7,buy\n", copied: 8},
		{content: "a letter", left: "a letter", refused: true},
		{content: "dear\nsir", left: "dear\nsir", refused: true},
	} {
		path := filepath.Join(t.TempDir(), "trades")
		if err := os.WriteFile(path, []byte(c.content), 0o600); err != nil {
			t.Fatal(err)
		}
		file, copied, err := open(path)
		left, _ := os.ReadFile(path)
		if c.refused != (err != nil) || copied != c.copied || string(left) != c.left {
			t.Errorf("%.20q: got %d trades, %v and %.20q", c.content, copied, err, left)
		}
		if err != nil {
			continue
		}
		if _, _, err := open(path); err == nil {
			t.Error("a second process may write the file too")
		}
		file.Close()
	}
}
