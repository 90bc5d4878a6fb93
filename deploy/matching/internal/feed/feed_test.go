package feed

import (
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/deploy/matching/internal/book"
)

const (
	header = "id,timestamp,exchange.timestamp,price,volume,action,direction\n"
	clean  = header + `7,1700000000123,1700000000000,1.15,300,created,bid
7,1700000000124,1700000000000,90071992547.40993,200,changed,bid
8,1700000000125,1700000000000,20,0,deleted,ask
`
)

func read(text string) (orders []book.Order, err error) {
	err = readCSV(strings.NewReader(text), func(o book.Order) bool {
		orders = append(orders, o)
		return true
	})
	return orders, err
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	want := []book.Order{ // neither of the first two prices survives a float64
		{Kind: book.Limit, Side: book.Buy, ID: 7, Price: 115000000, Quantity: 300},
		{Kind: book.Amend, Side: book.Buy, ID: 7, Price: 9007199254740993000, Quantity: 200},
		{Kind: book.Cancel, Side: book.Sell, ID: 8, Price: 2000000000},
	}
	for name, text := range map[string]string{
		"clean":       clean,
		"spreadsheet": "\ufeff" + strings.ReplaceAll(strings.ToUpper(clean), "\n", "\r\n,,,,,,\r\n\r\n"),
		"short times": strings.ReplaceAll(clean, "1700000000000", "1.7E+12"),
		"padded":      strings.NewReplacer(",", " , ", "\n", ",,\n", "1.15", "1.1500000000").Replace(clean),
		"UTF-16":      "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
		"other columns": `Direction,Note,Action,Volume,Price,ID
bid,"a, b",created,300,"1.15",7
bid,,changed,200,90071992547.40993,7
ask,,deleted,0,20.00,8`,
	} {
		if got, err := read(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: %v, %v", name, got, err)
		}
	}
}

func TestABadRowIsNamedByItsLine(t *testing.T) {
	for bad, want := range map[string]string{
		"1.43044E+12,1,1,5,5,created,bid": `id is "1.43044E+12"; a spreadsheet`,
		"9,1,1,5,2E+08,created,bid":       `volume is "2E+08"; a spreadsheet`,
		"9,1,1,5,1.000,created,bid":       `volume is "1.000"`,
		"9,1,1,5,,created,bid":            `volume is ""`,
		`9,1,1,"5,25",5,created,bid`:      `price is "5,25"`,
		"9,1,1,-5,5,created,bid":          `price is "-5"`,
		"9,1,1,1.2.3,5,created,bid":       `price is "1.2.3"`,
		"9,1,1,0.000000001,5,created,bid": "at most 8 decimals",
		"9,1,1,99999999999,5,created,bid": "too large",
		"9,1,1,5,25,5,created,bid":        "8 cells",
		"9,1,1,5":                         "4 cells",
		"9,1,1,5,5,filled,bid":            `action is "filled"`,
		"9,1,1,5,5,created,\x1b[2J":       `direction is "\x1b[2J"`,
		`9,1,1,5"x,5,created,bid`:         "bare \"",
	} {
		if _, err := read(clean + "\n" + bad + "\n"); err == nil || !strings.Contains(err.Error(), "line 6") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", bad, err)
		}
	}
}

func TestABadFileIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"\n":                                  "empty",
		strings.ReplaceAll(clean, ",", ";"):   "has semicolons",
		strings.ReplaceAll(clean, "\n", "\r"): "bare CR",
		"\xfd7zXZ\x00\x00":                    "unpack a compressed file",
		"Price," + clean:                      `two columns are named "price"`,
		clean + strings.Repeat("9", 2<<20):    "after line 4 is over 1 MiB",
		strings.TrimPrefix(clean, header):     `no column "id"`,
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: %v", text, err)
		}
	}
}

func TestGeneratedOrdersRepeatAndTradeInABoundedBook(t *testing.T) {
	run := func(name string) book.Summary {
		b, left := book.New(), 20_000
		for order, err := range Generate(name) {
			if err != nil {
				t.Fatal(err)
			}
			b.Apply(order.Append(nil))
			if left--; left == 0 {
				break
			}
		}
		return b.Summary()
	}
	got := run("g1")
	if got.Hash != run("g1").Hash || got.Hash == run("g2").Hash || got.Trades < 1000 || got.Resting > 2000 || got.Rejected[book.BadPrice] == 0 {
		t.Fatalf("%+v", got)
	}
}
