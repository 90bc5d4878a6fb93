package dropcopy

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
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

func TestTradesThatWereLostWhileTheCopyWasDownAreSetAside(t *testing.T) {
	lines := func(first, end int, what string) (text string) {
		for number := first; number < end; number++ {
			text += fmt.Sprintf("%d,%s,%900s\n", number, what, "") // so that a search goes over several blocks
		}
		return text
	}
	for _, committed := range []int{0, 1, 150} {
		path := filepath.Join(t.TempDir(), "trades")
		if err := os.WriteFile(path, []byte(lines(0, 150, "buy")+lines(150, 300, "lost")), 0o600); err != nil {
			t.Fatal(err)
		}
		opened, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND, 0)
		if err != nil {
			t.Fatal(err)
		}
		var said market.Event
		report := func(e market.Event) { said = e }
		file := &tradeFile{file: opened, out: bufio.NewWriter(opened), copied: 300, report: report}
		err = file.expect(client.Position(committed))
		for trade := range strings.Lines(lines(committed, 150, "buy") + lines(150, 160, "sell")) {
			err = errors.Join(err, file.add([]byte(strings.TrimSuffix(trade, "\n"))))
		}
		if err := errors.Join(err, file.sync(), opened.Close()); err != nil {
			t.Fatal(err)
		}
		kept, _ := os.ReadFile(path)
		lost, _ := os.ReadFile(path + LostSuffix)
		if string(kept) != lines(0, 150, "buy")+lines(150, 160, "sell") || string(lost) != lines(150, 300, "lost") {
			t.Errorf("from trade %d, %d bytes are kept and %d set aside", committed, len(kept), len(lost))
		}
		if said.At != 150 || said.Had != 300 {
			t.Errorf("from trade %d, it says %+v", committed, said)
		}
	}
}
