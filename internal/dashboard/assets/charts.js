// Charts stretch to any width, so their labels are text beside the drawing.
import {h} from './dom.js';
import {legend} from './parts.js';

const frame = ({title, now, top, from, to, keys}, drawing) => h('figure.chart',
  h('figcaption', h('span', title), h('strong', now)),
  h('div.plot', h('span.top', top), drawing),
  h('div.axis', h('span', from), h('span', to)),
  keys && legend(keys));

// lines draws series of {time, value}, and breaks them where more than a step is missing.
export function lines(labels, {start, end, step, most}, series) {
  const outline = points => {
    const runs = [];
    points.forEach(({time, value}, at) => {
      if (at === 0 || time - points[at - 1].time > step) runs.push([]);
      runs.at(-1).push([(1000 * (time - start) / (end - start)).toFixed(1), (100 - 100 * Math.min(1, value / most)).toFixed(1)]);
    });
    return {line: runs.map(run => `M${run.join('L')}h0`).join(''), area: runs.map(run => `M${run[0][0]},100L${run.join('L')}V100`).join('')};
  };
  return frame(labels, h('svg', {viewBox: '0 0 1000 100', preserveAspectRatio: 'none', role: 'img', 'aria-label': `${labels.title}: now ${labels.now}`},
    Object.entries(series).map(([kind, points]) => {
      const {line, area} = outline(points);
      return h('g', {class: kind}, h('path.area', {d: area}), h('path.line', {d: line}));
    })));
}

// columns draws stacks of {label, parts: {kind: value}}.
export const columns = (labels, most, stacks) => frame(labels, h('div.columns', {role: 'img', 'aria-label': `${labels.title}: ${labels.now}`},
  stacks.map(({label, parts}) => h('div', {title: label}, Object.entries(parts).map(([kind, value]) =>
    value > 0 && h('i', {class: kind, style: `height: ${100 * value / most}%`}))))));
