" Highlighting for .emlp files. Where two matches start together, the later one wins.
if exists("b:current_syntax")
  finish
endif

syntax match emlpOperator "|>\|[=!<>]=\|[-+*/%@<>=]"
syntax match emlpFunction "\<\K\k*\ze("
syntax match emlpNumber "\v(<\d+(_\d+)*(\.\d+(_\d+)*)?|\.\d+)([eE][+-]?\d+)?j?"
syntax match emlpString /"[^"]*"\|'[^']*'/
syntax match emlpComment "#.*" contains=@Spell,emlpAllow
syntax match emlpAllow "\v(#\s*)@<=allow([ \t,]+W\d{4}>)+" contained
syntax keyword emlpRep V Scalar Det Adjoint Regular T Sym Alt Harmonic Point OneOf Connection
syntax keyword emlpBoolean true false
syntax keyword emlpKeyword and else for from if in let not or return shared

" These are keywords if an operand follows, and names if an operator does.
let s:words = 'discrete|extends|grid|group|import|input|layer|lie|loss|model|on|output|over|per|rep|repeat|residual|set|to|tolerance'
let s:operand = '\s*\{|\s+((and|or|in|if|else|for)>)@!(\k|[[("'']|-\S)'
execute 'syntax match emlpKeyword /\v<(' . s:words . ')>(' . s:operand . ')@=/'

highlight default link emlpOperator Operator
highlight default link emlpFunction Function
highlight default link emlpNumber Number
highlight default link emlpString String
highlight default link emlpComment Comment
highlight default link emlpAllow SpecialComment
highlight default link emlpRep Type
highlight default link emlpBoolean Boolean
highlight default link emlpKeyword Keyword

let b:current_syntax = "emlp"
