package main

import (
	"bytes"
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"
)

// The chart paints its own background, so it reads the same on any page.
const (
	chartWidth, chartLeft, chartRight = 860, 64, 836
	chartTop, panelGap                = 116, 40
)

// pens differ in dashes as well as colour. twinring's is the widest, and is drawn
// first, so that lines which coincide all show.
var pens = map[string]string{
	twinring:   `stroke="#0072b2" stroke-width="4"`,
	plain:      `stroke="#d55e00" stroke-width="2"`,
	handRolled: `stroke="#009e73" stroke-width="2" stroke-dasharray="7 4"`,
	twemproxy:  `stroke="#8e44ad" stroke-width="2" stroke-dasharray="2 3"`,
}

type panel struct {
	title  string
	height float64
	figure func(tick, soFar span) float64
}

var oldValues = panel{"Old values served so far", 70, func(_, soFar span) float64 { return float64(soFar.old) }}

// A band is a named stretch of time, in ticks.
type band struct {
	name     string
	from, to float64
}

// A chart is panels above one another, with a line in each for every timeline.
type chart struct {
	bytes.Buffer
	title      string
	panels     []panel
	timelines  []timeline
	stages     []band // end to end, from tick 0
	marks      []band // bars under the stages' names
	tick       time.Duration
	labelEvery int // ticks
}

func (c *chart) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, "<text x=\"%.0f\" y=\"%.0f\" %s>%s</text>\n", x, y, attributes, text)
}

func (c *chart) ticks() float64 { return c.stages[len(c.stages)-1].to }

func (c *chart) x(tick float64) float64 { return chartLeft + tick*(chartRight-chartLeft)/c.ticks() }

func (c *chart) draw() []byte {
	height := chartTop
	for _, p := range c.panels {
		height += int(p.height) + panelGap
	}
	fmt.Fprintf(c, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="13" fill="#24292f">
<title>%[3]s</title>
<rect width="100%%" height="100%%" rx="8" fill="#fff"/>
`, chartWidth, height, c.title)
	c.text(chartLeft, 28, `font-size="16" font-weight="bold"`, c.title)
	for i, t := range c.timelines {
		x := float64(chartLeft + 150*i)
		fmt.Fprintf(c, "<path d=\"M%.0f 48h30\" %s/>\n", x, pens[t.contestant])
		c.text(x+38, 52, "", t.contestant)
	}
	for i, s := range c.stages {
		from, to := c.x(s.from), c.x(s.to)
		if i%2 == 1 {
			fmt.Fprintf(c, "<rect x=\"%.0f\" y=\"66\" width=\"%.0f\" height=\"%d\" fill=\"#eef0f3\"/>\n", from, to-from, height-panelGap-66)
		}
		c.text((from+to)/2, 83, `text-anchor="middle" font-style="italic"`, s.name)
	}
	for _, m := range c.marks {
		fmt.Fprintf(c, "<path d=\"M%.0f 100H%.0f\" stroke=\"#57606a\" stroke-width=\"6\"/>\n", c.x(m.from), c.x(m.to))
		c.text(c.x(m.to)+6, 104, `font-size="11"`, m.name)
	}
	top := float64(chartTop)
	for _, p := range c.panels {
		c.panel(p, top)
		top += p.height + panelGap
	}
	for i := 0; i <= int(c.ticks()); i += c.labelEvery {
		c.text(c.x(float64(i)), top-panelGap+22, `text-anchor="middle"`, humanize.Ftoa(float64(i)*c.tick.Seconds())+" s")
	}
	c.WriteString("</svg>\n")
	return c.Bytes()
}

func (c *chart) panel(p panel, top float64) {
	lines, highest := make(map[string][]float64), 1.0
	for _, t := range c.timelines {
		var soFar span
		for _, tick := range t.ticks {
			soFar.add(tick)
			figure := p.figure(tick, soFar)
			lines[t.contestant], highest = append(lines[t.contestant], figure), max(highest, figure)
		}
	}
	// The axis ends at a number whose half is round too.
	step := 2 * math.Pow(10, math.Floor(math.Log10(highest/2)))
	highest = step * math.Ceil(highest/step)
	y := func(figure float64) float64 { return top + p.height*(1-figure/highest) }

	c.text(chartLeft, top-9, `font-weight="bold"`, p.title)
	for _, level := range []float64{0, highest / 2, highest} {
		fmt.Fprintf(c, "<path d=\"M%d %.1fH%d\" stroke=\"#d0d7de\"/>\n", chartLeft, y(level), chartRight)
		c.text(chartLeft-6, y(level)+4, `text-anchor="end" font-size="11"`, humanize.Commaf(level))
	}
	for _, name := range []string{twinring, plain, handRolled, twemproxy} {
		if len(lines[name]) == 0 {
			continue
		}
		fmt.Fprintf(c, `<polyline fill="none" stroke-linejoin="round" %s points="`, pens[name])
		for i, figure := range lines[name] {
			fmt.Fprintf(c, "%.1f,%.1f ", c.x(float64(i)+0.5), y(figure))
		}
		c.WriteString("\"/>\n")
	}
}
