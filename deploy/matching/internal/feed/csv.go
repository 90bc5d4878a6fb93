package feed

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tapedeck/tapedeck/deploy/matching/internal/book"
)

const (
	// priceDecimals makes a tick 10^-8 of the currency.
	priceDecimals = 8
	maxRowSize    = 1 << 20
)

var (
	required = []string{"id", "price", "volume", "action", "direction"}

	actions    = map[string]book.Kind{"created": book.Limit, "changed": book.Amend, "deleted": book.Cancel}
	directions = map[string]book.Side{"bid": book.Buy, "ask": book.Sell}
)

// CSV is the feed of a file with a header row and the columns of Bitstamp's order events. The
// rows are taken in the file's order, so their times are not read.
func CSV(path string) Feed {
	return func(yield func(book.Order, error) bool) {
		file, err := os.Open(path)
		if err != nil {
			yield(book.Order{}, err)
			return
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && !info.Mode().IsRegular() {
			yield(book.Order{}, fmt.Errorf("%s is not a plain file; orders are read more than once, so save them to one", path))
			return
		}
		if err := readCSV(file, func(o book.Order) bool { return yield(o, nil) }); err != nil {
			yield(book.Order{}, fmt.Errorf("%s: %w", path, err))
		}
	}
}

// Count reads a finite feed to its end, so that a bad row is found before any order is sent.
func Count(orders Feed) (count uint64, err error) {
	for _, err := range orders {
		if err != nil {
			return 0, err
		}
		count++
	}
	return count, nil
}

func readCSV(input io.Reader, yield func(book.Order) bool) error {
	limited := &io.LimitedReader{R: transform.NewReader(input, unicode.BOMOverride(transform.Nop))}
	rows := csv.NewReader(limited)
	rows.FieldsPerRecord, rows.ReuseRecord, rows.TrimLeadingSpace = -1, true, true
	var header []string
	for line := 0; ; {
		limited.N = maxRowSize
		cells, err := rows.Read()
		switch {
		case limited.N == 0:
			return fmt.Errorf("the row after line %d is over 1 MiB long; look there for an unclosed quote, and end lines with LF or CRLF", line)
		case errors.Is(err, io.EOF) && header == nil:
			return fmt.Errorf("the file is empty; it needs a header row with %s", strings.Join(required, ","))
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("%w; save the file as plain CSV with commas", err)
		}
		line, _ = rows.FieldPos(0)
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		var order book.Order
		switch {
		case !slices.ContainsFunc(cells, filled):
		case header == nil:
			header, err = parseHeader(cells)
		default:
			if order, err = (row{header, cells}).order(); err == nil && !yield(order) {
				return nil
			}
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
}

func filled(cell string) bool { return cell != "" }

func parseHeader(cells []string) (header []string, err error) {
	for _, cell := range cells {
		name := strings.ToLower(cell)
		if slices.Contains(required, name) && slices.Contains(header, name) {
			return nil, fmt.Errorf("two columns are named %q; remove one", name)
		}
		header = append(header, name)
	}
	for _, name := range required {
		if !slices.Contains(header, name) {
			return nil, noColumn(strings.Join(cells, ","), name)
		}
	}
	// A spreadsheet may pad the header with empty cells, which must not hide a row that has too many.
	for header[len(header)-1] == "" {
		header = header[:len(header)-1]
	}
	return header, nil
}

func noColumn(header, name string) error {
	switch {
	case strings.ContainsRune(header, 0):
		return errors.New("this is not text; unpack a compressed file, or save a workbook as CSV")
	case strings.ContainsRune(header, '\r'):
		return errors.New("lines end in a bare CR; save the file with LF or CRLF")
	case strings.ContainsAny(header, ";\t"):
		return fmt.Errorf("the header %.100q has semicolons or tabs; save the file with commas between cells, and decimal points", header)
	}
	return fmt.Errorf("the header %.100q has no column %q; the first row must name %s", header, name, strings.Join(required, ", "))
}

type row struct{ header, cells []string }

func (r row) cell(name string) string { return r.cells[slices.Index(r.header, name)] }

func (r row) order() (book.Order, error) {
	if len(r.cells) < len(r.header) || slices.ContainsFunc(r.cells[len(r.header):], filled) {
		return book.Order{}, fmt.Errorf("the row has %d cells, and the header %d; look for a missing or stray comma", len(r.cells), len(r.header))
	}
	kind, known := actions[strings.ToLower(r.cell("action"))]
	if !known {
		return book.Order{}, fmt.Errorf("action is %.40q; use created, changed or deleted", r.cell("action"))
	}
	side, known := directions[strings.ToLower(r.cell("direction"))]
	if !known {
		return book.Order{}, fmt.Errorf("direction is %.40q; use bid or ask", r.cell("direction"))
	}
	id, err := r.number("id", 0)
	if err != nil {
		return book.Order{}, err
	}
	price, err := r.number("price", priceDecimals)
	if err != nil {
		return book.Order{}, err
	}
	volume, err := r.number("volume", 0)
	return book.Order{Kind: kind, Side: side, ID: book.OrderID(id), Price: book.Price(price), Quantity: book.Quantity(volume)}, err
}

// number returns a cell times 10^decimals, by moving its point.
func (r row) number(name string, decimals int) (int64, error) {
	cell := r.cell(name)
	whole, fraction, pointed := strings.Cut(cell, ".")
	plain := whole+fraction != "" && strings.Trim(whole+fraction, "0123456789") == ""
	fraction = strings.TrimRight(fraction, "0")
	var advice string
	switch {
	case strings.Contains(strings.ToLower(cell), "e+") || strings.Contains(strings.ToLower(cell), "e-"):
		advice = "a spreadsheet has shortened it, and digits may be lost; use the original file, or format the column as plain numbers before saving"
	case decimals == 0 && (!plain || pointed):
		advice = "write a whole number in digits only"
	case !plain:
		advice = "write it in digits with a decimal point, such as 236.47"
	case len(fraction) > decimals:
		advice = fmt.Sprintf("use at most %d decimals", decimals)
	default:
		n, err := strconv.ParseInt(whole+fraction+strings.Repeat("0", decimals-len(fraction)), 10, 64)
		if err == nil {
			return n, nil
		}
		advice = "that is too large for 63 bits; use a larger unit"
	}
	return 0, fmt.Errorf("%s is %.40q; %s", name, cell, advice)
}
