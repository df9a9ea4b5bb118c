//! Puts the C file together: its head, the parts that never change, its data, and a `main` that makes the calls.

use std::collections::HashMap;

use conform_backends::{
    Damage, Part, Target,
    transcript::{Argument, Slot, Step, Transcript},
};
use conform_ops::{DType, Problem};
use conform_reference::Tolerance;
use conform_reports::{CaseResult, Verdict};

use super::{
    DATA_SUFFIX,
    data::Data,
    literal::{comment, double, float, string},
};

pub(super) struct Program<'a> {
    /// Of its file.
    pub name: &'a str,
    pub target: &'a Target,
    pub problem: &'a Problem,
    pub transcript: &'a Transcript,
    pub result: &'a CaseResult,
    pub round: usize,
    /// What the kernel changed and should have left alone.
    pub damage: Option<&'a Damage>,
    /// How often it is computed and checked.
    pub repeat: usize,
    pub peer_line: Option<&'a str>,
}

/// The variable of each tensor.
struct Names(HashMap<usize, String>);

impl Names {
    fn argument(&self, argument: &Argument) -> String {
        match argument {
            Argument::Context => "ctx".to_owned(),
            Argument::Tensor(tensor) => self.0[tensor].clone(),
            Argument::Null => "NULL".to_owned(),
            Argument::Integer(value) => value.to_string(),
            Argument::Float(value) => float(*value),
            Argument::Bool(value) => value.to_string(),
            Argument::FourInts([a, b, c, d]) => format!("(int[]){{{a}, {b}, {c}, {d}}}"),
            Argument::Constant(name) => name.clone(),
        }
    }

    fn statement(&self, step: &Step) -> String {
        let list = |sizes: &[usize; 4]| sizes.map(|size| size.to_string()).join(", ");
        match step {
            Step::Make { tensor, function, arguments } => {
                let arguments: Vec<String> = arguments.iter().map(|argument| self.argument(argument)).collect();
                format!("struct ggml_tensor *{} = {function}({});", self.0[tensor], arguments.join(", "))
            }
            Step::Set { tensor, function, argument } => {
                format!("{function}({}, {});", self.0[tensor], self.argument(argument))
            }
            Step::Owner { tensor, view } => {
                format!("struct ggml_tensor *{} = {}->view_src;", self.0[tensor], self.0[view])
            }
            Step::Stride { tensor, shape, strides } => format!(
                "memcpy({name}->ne, (int64_t[]){{{}}}, sizeof {name}->ne);\n    memcpy({name}->nb, (size_t[]){{{}}}, sizeof {name}->nb);",
                list(shape),
                list(strides),
                name = self.0[tensor]
            ),
            Step::Parameter { tensor, index, bits } => format!("{}->op_params[{index}] = {bits};", self.0[tensor]),
        }
    }
}

impl Program<'_> {
    fn head(&self, has_file: bool) -> String {
        let Program { name, target, result, .. } = self;
        let cause = result.cause.as_deref().filter(|cause| *cause != "unknown").map(|cause| format!(" ({cause})"));
        let seen = match result.verdict {
            Verdict::Pass => "The result is right".to_owned(),
            Verdict::Crash => "It crashes".to_owned(),
            Verdict::Timeout => "It hangs".to_owned(),
            _ if self.damage.is_some() => "It writes outside its result".to_owned(),
            _ if self.repeat > 1 => "The result is wrong now and then".to_owned(),
            _ => format!("The result is wrong{}", cause.unwrap_or_default()),
        };
        let data = format!("Its data is in {name}{DATA_SUFFIX}, which must stay beside this file.");
        let lines = [
            self.problem.case.to_string(),
            format!("{seen} on {} of {}.", target.device, target.driver),
            String::new(),
            format!("  cc {name} -o repro -I ggml/include -L build/bin -Wl,-rpath,build/bin -lggml -lggml-base -lm && ./repro"),
            String::new(),
            "It exits with 1 on a wrong value or a crash, with 0 if the result is right or the device declines the op, and".to_owned(),
            "with 2 if it cannot run. The right values were computed in f64, by no backend. Their limits allow for every".to_owned(),
            "shortcut that backends take: operands of 16 or 8 bits, and sums in f16.".to_owned(),
        ];
        let peer = self.peer_line.iter().flat_map(|line| {
            [
                String::new(),
                "In test-backend-ops, which has data and limits of its own:".to_owned(),
                format!("  {line}"),
            ]
        });
        lines.into_iter().chain(has_file.then_some(data)).chain(peer).map(|line| comment(&line)).collect()
    }

    fn names(&self) -> Names {
        let Program { problem, transcript, .. } = self;
        let own =
            problem.inputs.iter().map(|input| &input.name).chain(problem.outputs.iter().map(|output| &output.name));
        let mut names = HashMap::new();
        for (slot, name) in transcript.slots.iter().zip(own) {
            // A bundle may call its tensors anything.
            let word: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').collect();
            let mut variable = format!("t_{word}");
            while names.values().any(|other| *other == variable) {
                variable.push('_');
            }
            names.insert(slot.tensor, variable);
        }
        for step in &transcript.steps {
            if let Step::Make { tensor, function, .. } = step {
                let variable = format!("{}_{}", function.trim_start_matches("ggml_"), names.len());
                names.entry(*tensor).or_insert(variable);
            }
        }
        Names(names)
    }

    /// The lines that find the device and its buffer types.
    fn device(&self) -> Vec<String> {
        let Transcript { device, variant, weight_layout, is_offloaded, threads, .. } = self.transcript;
        let variant = variant.as_deref().map_or("NULL".to_owned(), string);
        let for_weights = match weight_layout {
            _ if *is_offloaded => "ggml_backend_cpu_buffer_type()".to_owned(),
            Some(name) => format!("find_buffer_type(device, {})", string(name)),
            None => "memory".to_owned(),
        };
        let has_weights = self.problem.inputs.iter().any(|input| input.is_weight);
        let mut lines = vec![
            format!("ggml_backend_dev_t device = find_device({}, {variant});", string(device)),
            format!("ggml_backend_t backend = start(device, {threads});"),
            "ggml_backend_buffer_type_t memory = ggml_backend_dev_buffer_type(device);".to_owned(),
        ];
        lines.extend(has_weights.then(|| format!("ggml_backend_buffer_type_t for_weights = {for_weights};")));
        lines
    }

    fn graph(&self, names: &Names) -> Vec<String> {
        let Transcript { steps, roots, slots, .. } = self.transcript;
        let mut lines =
            vec!["struct ggml_context *ctx = ggml_init((struct ggml_init_params){4 << 20, NULL, true});".to_owned()];
        lines.extend(steps.iter().map(|step| names.statement(step)));
        for (slot, input) in slots.iter().zip(&self.problem.inputs).filter(|(_, input)| input.model_name.is_some()) {
            let name = input.model_name.as_deref().unwrap_or_default();
            lines.push(format!("ggml_set_name({}, {});", names.0[&slot.tensor], string(name)));
        }
        lines.push("struct ggml_cgraph *graph = ggml_new_graph(ctx);".to_owned());
        let mut expanded: Vec<String> =
            roots.iter().map(|root| format!("ggml_build_forward_expand(graph, {});", names.0[root])).collect();
        expanded.dedup();
        lines.extend(expanded);
        lines
    }

    fn places(&self, names: &Names) -> Vec<String> {
        let place = |(at, slot): (usize, &Slot)| {
            let is_weight = self.problem.inputs.get(at).is_some_and(|input| input.is_weight);
            format!(
                "place({}, {}, {is_weight});",
                names.0[&slot.tensor],
                if is_weight { "for_weights" } else { "memory" }
            )
        };
        let places = self.transcript.slots.iter().enumerate().map(place);
        places.chain(["if (is_declined(device, graph)) return 0;".to_owned()]).collect()
    }

    fn fills(&self, names: &Names, data: &mut Data) -> Vec<String> {
        let Problem { inputs, outputs, .. } = self.problem;
        let fill = |(at, slot): (usize, &Slot)| {
            let name = &names.0[&slot.tensor];
            let dtype = match inputs.get(at) {
                Some(input) => input.layout.dtype,
                None if slot.bytes.len() == 4 => DType::I32,
                None => outputs[at - inputs.len()].layout.dtype,
            };
            format!("fill({name}, {});", data.tensor(&format!("{name}_data"), dtype, &slot.bytes))
        };
        self.transcript.slots.iter().enumerate().map(fill).collect()
    }

    /// For a kernel that writes where it should not: the tensor there, the place from its start, and the length.
    fn watched(&self, names: &Names) -> Option<String> {
        let Damage { tensor, part, .. } = self.damage?;
        let Problem { inputs, outputs, .. } = self.problem;
        let mut own = inputs.iter().map(|input| &input.name).chain(outputs.iter().map(|output| &output.name));
        let name = &names.0[&self.transcript.slots[own.position(|name| Some(name) == tensor.as_ref())?].tensor];
        Some(match part {
            Part::Before => format!("{name}, -MARGIN, MARGIN"),
            Part::Tensor => format!("{name}, 0, ggml_nbytes({name})"),
            Part::After => format!("{name}, ggml_backend_buffer_get_alloc_size({name}->buffer, {name}), MARGIN"),
        })
    }

    fn checks(&self, names: &Names, tolerances: &[Tolerance], data: &mut Data) -> Vec<String> {
        let mut lines = vec!["int wrong = 0;".to_owned()];
        let watched = self.watched(names);
        lines.extend(watched.iter().map(|place| format!("struct watch watch = start_watch(ctx, {place});")));
        // A backend may do something else to its weights when it uses them again.
        let (function, times) =
            (if self.transcript.is_offloaded { "compute_offloaded" } else { "compute" }, self.round.min(1) + 1);
        let mut run = vec![format!("{function}(backend, graph, {times});")];
        let outputs = &self.transcript.slots[self.problem.inputs.len()..];
        for (slot, Tolerance { rights, row_len, gain_limit }) in outputs.iter().zip(tolerances) {
            let name = &names.0[&slot.tensor];
            let rights = data.rights(&format!("{name}_right"), rights);
            run.push(format!("wrong |= check({name}, {rights}, {row_len}, {});", double(*gain_limit)));
        }
        run.extend(watched.map(|_| "wrong |= has_changed(watch);".to_owned()));
        if self.repeat == 1 {
            lines.extend(run);
        } else {
            lines.push(format!("for (int run = 0; run < {} && !wrong; run++) {{", self.repeat));
            lines.extend(self.fills(names, data).into_iter().chain(run).map(|line| format!("    {line}")));
            lines.push("}".to_owned());
        }
        lines.push("return wrong;".to_owned());
        lines
    }

    /// The source, and the data that goes beside it.
    pub fn write(&self, tolerances: &[Tolerance]) -> (String, Vec<u8>) {
        let (names, mut data) = (self.names(), Data::default());
        let mut places = self.places(&names);
        // A case that is repeated may overwrite its inputs, so it gets them each time.
        places.extend((self.repeat == 1).then(|| self.fills(&names, &mut data)).into_iter().flatten());
        let parts = [self.device(), self.graph(&names), places, self.checks(&names, tolerances, &mut data)];

        let (has_file, is_offloaded) = (!data.file.is_empty(), self.transcript.is_offloaded);
        let helpers = [
            (true, include_str!("c/start.c")),
            (self.transcript.weight_layout.is_some() && !is_offloaded, include_str!("c/layout.c")),
            (has_file, include_str!("c/load.c")),
            (!is_offloaded, include_str!("c/compute.c")),
            (is_offloaded, include_str!("c/offload.c")),
            (self.damage.is_some(), include_str!("c/watch.c")),
            (true, include_str!("c/check.c")),
        ];
        let helpers: Vec<&str> = helpers.iter().filter(|(is_used, _)| *is_used).map(|(_, text)| *text).collect();
        let main: Vec<String> = parts.iter().map(|lines| format!("    {}\n", lines.join("\n    "))).collect();
        let source = format!(
            "{}\n{}\n{}\nint main(void) {{\n{}}}\n",
            self.head(has_file),
            helpers.join("\n"),
            data.arrays,
            main.join("\n")
        );
        (source, data.file)
    }
}
